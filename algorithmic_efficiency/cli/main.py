"""`algoeff`: picks the command, parses its flags, and returns the exit status."""

import os
import sys
from collections.abc import Sequence

from algorithmic_efficiency import __version__
from algorithmic_efficiency.cli import flags
from algorithmic_efficiency.cli.commands import COMMANDS, Command
from algorithmic_efficiency.errors import unknown_name
from algorithmic_efficiency.launch.exit_status import exit_status_of

_HELP_FLAGS = frozenset({"-h", "-help", "--help", "--helpshort", "--helpfull"})


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line `argv`, which is by default this process's own."""
    words = list(sys.argv[1:] if argv is None else argv)
    name = next((name for name in COMMANDS if words[: len(name.split())] == name.split()), None)
    try:
        if name is None:
            return exit_status_of(lambda: _without_command(words))
        command, arguments = COMMANDS[name], words[len(name.split()) :]
        return exit_status_of(lambda: _run(command, arguments), command.how_to_continue)
    except BrokenPipeError:
        # The reader has left, as `| head` does. Python would fail again on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _run(command: Command, arguments: list[str]) -> int | None:
    if _HELP_FLAGS.intersection(arguments):
        print(flags.help_text(command.config_class))
        return 0
    return command.main(flags.parse(command.config_class, arguments))


def _without_command(words: list[str]) -> None:
    if words == ["--version"]:
        print(f"algorithmic-efficiency {__version__}")
    elif not words or words == ["help"] or _HELP_FLAGS.intersection(words):
        print("Usage: algoeff COMMAND [flags]\n")
        for name, command in COMMANDS.items():
            print(f"  {name:<14}{command.summary}")
        print("\n`algoeff COMMAND --help` shows a command's flags.")
    else:
        typed = " ".join(word for word in words[:2] if not word.startswith("-"))
        raise unknown_name("command", typed, COMMANDS)
