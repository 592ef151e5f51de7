"""Tables as CSV text that is safe to open in a spreadsheet."""

import csv
import io
import math
from collections.abc import Iterable, Sequence

from algorithmic_efficiency.io.terminal import plain


def _field(value: object) -> object:
    if isinstance(value, str):
        text = plain(value)
        # A spreadsheet would run these as formulas.
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return "" if isinstance(value, float) and math.isnan(value) else value


def as_csv(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    out = io.StringIO()
    minimal = csv.writer(out, lineterminator="\n")
    quoting = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in (header, *rows):
        # Where the list separator is a semicolon, an unquoted one would start a new cell.
        risky = any(isinstance(value, str) and ";" in value for value in row)
        (quoting if risky else minimal).writerow(map(_field, row))
    return out.getvalue()
