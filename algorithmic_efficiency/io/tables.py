"""Delimited text as spreadsheets and people save it: any usual encoding, separator and line end."""

import csv
import io
from collections.abc import Iterator
from typing import NamedTuple

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.text import decode as decode_text

DELIMITERS = (",", "\t", ";", "|")
MAX_BYTES = 512 << 20
MAX_LINES = 5_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 200_000_000

# Characters that web pages, concatenated files and DOS leave in text, and that editors hide.
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060\x1a"


class Row(NamedTuple):
    line: int
    cells: list[str]


def decode(data: bytes, where: object) -> str:
    """Returns a table's text, without invisible characters and with "\\n" for every line end."""
    text = decode_text(data, where)
    for character in _INVISIBLE:
        text = text.replace(character, "")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{where} has more than the limit of {MAX_LINES:,} lines. Use a part.")
    if max(map(text.count, DELIMITERS)) > MAX_CELLS:
        raise InputError(f"{where} has more than the limit of {MAX_CELLS:,} cells. Use a part.")
    return text


def rows(text: str, delimiter: str, where: object) -> Iterator[Row]:
    """Yields the rows that are not empty, with the space around each cell removed."""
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
                # A cell that spans lines may be an unclosed quote that has swallowed other rows.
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
