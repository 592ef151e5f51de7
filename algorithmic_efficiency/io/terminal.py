"""What a person reads in the terminal: tables, results, and messages about progress."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence

_package_log = logging.getLogger("algorithmic_efficiency")


def plain(text: object) -> str:
    """Escapes control characters, so that a name from a file cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns the rows as left-aligned columns under the header."""
    lines = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def is_quiet() -> bool:
    """Returns whether results and progress are hidden, so that only warnings appear."""
    return not _package_log.isEnabledFor(logging.INFO)


def show(text: str = "") -> None:
    """Prints a command's result to standard output, unless the caller has asked for quiet."""
    if not is_quiet():
        print(text, flush=True)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + super().format(record)


@contextlib.contextmanager
def reporting(quiet: bool = False) -> Iterator[None]:
    """Sends log messages to standard error, unless the program has set up logging itself."""
    root, level = logging.getLogger(), _package_log.level
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    if not _package_log.hasHandlers():
        # On the root logger, so that a submission's own messages appear too.
        root.addHandler(handler)
    _package_log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        yield
    finally:
        _package_log.setLevel(level)
        root.removeHandler(handler)
