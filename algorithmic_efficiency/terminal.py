"""Plain-text tables for the terminal."""

from collections.abc import Iterable, Sequence


def plain(text: object) -> str:
    """Escapes control characters, so that a name from a file cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
