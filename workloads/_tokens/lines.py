"""The lines of a text file of any size, plain or gzipped, as editors save it."""

from collections.abc import Iterator
from pathlib import Path

from algorithmic_efficiency.data.prepare.archives import File
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import text

MAX_FILE_BYTES = 1 << 40


def read(path: Path, max_characters: int, name: object = None) -> Iterator[str]:
    """Yields the lines, without their line ends.

    A carriage return ends a line only in a file without line feeds, as sentences may contain one.
    """
    name = name or path
    blocks = text.decode_stream(File(path).blocks(MAX_FILE_BYTES), name)
    end, rest, done = "", "", 0
    while True:
        try:
            block = next(blocks, None)
        except text.UndecodableError as error:
            number = done + error.text_before.count(end or _line_end(error.text_before)) + 1
            raise InputError(
                f"{name}, line {number:,} is not UTF-8 text. Save the file as UTF-8."
            ) from None
        if block is None:
            break
        end = end or _line_end(block)
        lines = (rest + block).split(end)
        for number, line in enumerate(lines, done + 1):
            if len(line) > max_characters:
                raise InputError(
                    f"{name}, line {number:,} is longer than the limit of {max_characters:,} "
                    "characters. Split or remove it."
                )
        rest = lines.pop()
        done += len(lines)
        yield from lines
    if rest:
        yield rest


def _line_end(first_block: str) -> str:
    return "\r" if "\r" in first_block and "\n" not in first_block else "\n"
