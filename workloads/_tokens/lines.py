"""The lines of a text file of any size, plain or gzipped, as editors save it."""

import codecs
import itertools
from collections.abc import Iterator
from pathlib import Path

from algorithmic_efficiency.data.prepare.archives import File
from algorithmic_efficiency.errors import InputError

MAX_FILE_BYTES = 1 << 40


def read(path: Path, max_characters: int, name: object = None) -> Iterator[str]:
    """Without their LF. A CR ends a line only in a file without LF, as sentences have it too."""
    name = name or path
    blocks = File(path).blocks(MAX_FILE_BYTES)
    first = next(blocks, b"")
    is_utf16 = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # UTF-16 without its mark would pass for UTF-8.
    if not is_utf16 and b"\0" in first[:256]:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8, plain or gzipped.")
    decoder = codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8-sig")()
    end = "\r" if b"\r" in first and b"\n" not in first else "\n"
    rest, done = "", 0
    for block in itertools.chain([first], blocks, [b""]):
        try:
            text = rest + decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            number = done + error.object[: error.start].count(end.encode()) + 1
            raise InputError(
                f"{name}, line {number:,} is not UTF-8 text. Save the file as UTF-8."
            ) from None
        lines = text.split(end)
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
