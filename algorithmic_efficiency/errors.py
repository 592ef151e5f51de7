"""The errors that the command line tells apart from crashes."""

import difflib
import importlib.util
from collections.abc import Iterable
from pathlib import Path

_ABBREVIATIONS = {"lr": "learning_rate", "wd": "weight_decay"}


class InputError(Exception):
    """A mistake in an option or a file. Its message names the value and the remedy.

    The command line prints the message without a traceback, and exits with status 2.

    Example:
        >>> from algorithmic_efficiency import api
        >>> try:
        ...     api.run(workload="mnist_mini")
        ... except InputError as error:
        ...     print(str(error)[:25])
        Missing --submission_path
    """


class DivergedError(ArithmeticError):
    """Raise this in a submission whose numbers are no longer finite.

    The trial ends with the status "diverged", and the next trial still runs.

    Example:
        >>> def check_finite(loss):
        ...     if loss != loss:
        ...         raise DivergedError("the loss is NaN")
        >>> check_finite(0.5)
    """


class TrialsFailedError(RuntimeError):
    """Trials in other processes have failed, and the result cannot do without them.

    The message names each trial, the cause, and the file with its output.
    """


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """Returns the error for a misspelt name, with the nearest valid one and the whole list."""
    valid = list(choices)
    folded = {choice.lower(): choice for choice in valid}
    typed = _ABBREVIATIONS.get(name.lower(), name.lower())
    longer = [choice for choice in folded if choice == f"one_minus_{typed}"]
    nearest = longer or difflib.get_close_matches(typed, folded, n=1)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(valid)}.")


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises InputError with the install command if one of `modules` is missing. Imports none."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            root = Path(__file__).resolve().parent.parent
            in_checkout = (root / "submission_runner.py").is_file()
            project = f'-e "{root}' if in_checkout else '"algorithmic-efficiency'
            raise InputError(f'{purpose} needs {module}. Run: pip install {project}[{extra}]"')
