"""The errors that the command line tells apart from crashes."""

import difflib
import importlib.util
from collections.abc import Iterable, Mapping
from pathlib import Path


class InputError(Exception):
    """A mistake in a flag or a file: exit status 2, the message, and no traceback.

    The message names the value, what was expected and the remedy.
    """


class DivergedError(ArithmeticError):
    """Raised by a submission whose numbers are no longer finite. The next trial still runs."""


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one and the whole list."""
    valid = list(choices)
    nearest = difflib.get_close_matches(name.lower(), valid, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(valid)}.")


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Names the install command unless all top-level `modules` are installed. Imports none."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            root = Path(__file__).resolve().parent.parent
            in_checkout = (root / "submission_runner.py").is_file()
            project = f'-e "{root}' if in_checkout else '"algorithmic-efficiency'
            raise InputError(f'{purpose} needs {module}. Run: pip install {project}[{extra}]"')


def list_changes(then: Mapping[str, object], now: Mapping[str, object]) -> str:
    """An indented line for each value that is no longer the same."""
    return "".join(
        f"\n  {name} was {value}, and is now {now.get(name)}"
        for name, value in then.items()
        if now.get(name) != value
    )
