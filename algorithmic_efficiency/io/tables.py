"""Delimited text as spreadsheets and people save it: any usual encoding, separator and line end."""

import codecs
import csv
import io
from collections.abc import Iterator
from typing import NamedTuple

from algorithmic_efficiency.errors import InputError

DELIMITERS = (",", "\t", ";", "|")
MAX_BYTES = 512 << 20
MAX_LINES = 5_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 200_000_000

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What web pages, joined files and DOS leave in text without it showing.
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060\x1a"


class Row(NamedTuple):
    line: int
    cells: list[str]


def decode(data: bytes, where: object) -> str:
    """The text, with "\\n" for every kind of line end."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise InputError(
                f"{where} is truncated or corrupt {encoding}. Save it again."
            ) from None
        # What Excel writes on Western Windows. In any other such encoding, only names suffer.
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{where} is not a text table. Save it as CSV in UTF-8, plain or gzipped.")
    for character in _INVISIBLE:
        text = text.replace(character, "")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{where} has more than the limit of {MAX_LINES:,} lines. Use a part.")
    if max(map(text.count, DELIMITERS)) > MAX_CELLS:
        raise InputError(f"{where} has more than the limit of {MAX_CELLS:,} cells. Use a part.")
    return text


def rows(text: str, delimiter: str, where: object) -> Iterator[Row]:
    """The rows that are not empty, each cell without the space around it."""
    record: list[str] = []

    def lines() -> Iterator[str]:
        start = 0
        while start < len(text):
            end = text.find("\n", start) + 1 or len(text)
            record.append(text[start:end])
            if record[-1].count(delimiter) >= MAX_COLUMNS:
                raise InputError(
                    f"{where}, line {line}: more than the limit of {MAX_COLUMNS:,} columns."
                )
            yield record[-1]
            start = end

    line = 1
    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True):
            if len(record) > 1:
                # A stray quote within a line does no harm, but this one may have swallowed rows.
                joined = io.StringIO("".join(record))
                next(csv.reader(joined, delimiter=delimiter, skipinitialspace=True, strict=True))
            cells = list(map(str.strip, cells))
            if any(cells):
                yield Row(line, cells)
            line += len(record)
            record.clear()
    except csv.Error as error:
        raise InputError(
            f"{where}, line {line}: a quotation mark is never closed, or a cell is longer than "
            f"the limit of {csv.field_size_limit():,} characters ({error}). Correct that line."
        ) from None
