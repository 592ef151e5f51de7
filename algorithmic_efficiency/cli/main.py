"""Picks a command, parses its flags, and turns errors into an exit status.

A command is a module with `define_flags(flag_values)` and `main(flag_values) -> int`. Its docstring
is its help. It imports what is heavy inside `main`, so that --help stays quick.
"""

import importlib
import os
import re
import sys
from collections.abc import Sequence
from types import ModuleType

from absl import flags

from algorithmic_efficiency import __version__
from algorithmic_efficiency.cli import flags as config_flags
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.io import terminal

# Command -> its module in this package, and its line in the overview.
COMMANDS = {
    "run": ("run", "Train one submission on one workload."),
    "study": ("study", "Race submissions over workloads, studies and trials, and score them."),
    "calibrate": ("calibrate", "Set a workload's target and budget."),
    "score": ("score", "Score a folder of logs and write the report."),
    "data prepare": ("data_prepare", "Download or convert a workload's data."),
    "data verify": ("data_verify", "Check prepared data against its manifest."),
    "new": ("new", "Write a submission to start from."),
    "check": ("check", "Try a submission, and say what would go wrong in a long run."),
    "list": ("listing", "List the workloads and the bundled algorithms."),
}
_HELP_FLAGS = frozenset({"-h", "-help", "--help", "--helpshort", "--helpfull"})


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with terminal.reporting():
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        # The reader left, as `| head` does. Python would fail again on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


def _dispatch(words: list[str]) -> int:
    if words == ["--version"]:
        print(f"algorithmic-efficiency {__version__}")
        return 0
    for command, (module_name, _) in COMMANDS.items():
        prefix = command.split()
        if words[: len(prefix)] == prefix:
            module = importlib.import_module(f"{__package__}.{module_name}")
            return _run(command, module, words[len(prefix) :])
    if not words or words == ["help"] or _HELP_FLAGS.intersection(words):
        print("Usage: algoeff COMMAND [flags]\n")
        for command, (_, summary) in COMMANDS.items():
            print(f"  {command:<14}{summary}")
        print("\n`algoeff COMMAND --help` shows a command's flags.")
        return 0
    typed = " ".join(word for word in words[:2] if not word.startswith("-"))
    raise unknown_name("command", typed, COMMANDS)


def _run(command: str, module: ModuleType, arguments: list[str]) -> int:
    if hasattr(module, "CONFIG"):
        if _HELP_FLAGS.intersection(arguments):
            print(config_flags.help_text(module.CONFIG))
            return 0
        return module.main(
            module.CONFIG.from_keywords(config_flags.parse(module.CONFIG, arguments))
        )
    values = flags.FlagValues()
    module.define_flags(values)
    if _HELP_FLAGS.intersection(arguments):
        print(f"Usage: algoeff {command} [flags]\n\n{module.__doc__}")
        print(values.get_help().partition(":\n")[2])
        return 0
    see_help = f"See `algoeff {command} --help`."
    try:
        # Windows editors start a flagfile with a byte-order mark, even before a comment.
        words = values.read_flags_from_files(arguments)
        words = [w.lstrip("\ufeff") for w in words if not re.fullmatch("\ufeff(#.*)?", w)]
        leftover = values([command, *words])[1:]
    except UnicodeDecodeError:
        raise InputError("The --flagfile is not UTF-8 text. Save it as UTF-8.") from None
    except flags.Error as error:
        raise InputError(f"{str(error).strip().rstrip('.')}\n{see_help}") from None
    if leftover:
        raise InputError(f"Unexpected argument {leftover[0]!r}: write --name=value. {see_help}")
    return module.main(values)
