"""Numbers as array libraries print them and as spreadsheets save them."""

import re
from collections.abc import Iterable

_WRAPPED = re.compile(r"(?:[A-Za-z_][\w.]*)\((.*)\)|(\[.*\])", re.DOTALL)
_SCALAR = re.compile(r"\[*\s*([^\s,\[\]]+)\s*\]*\s*(?:,\s*\w+=.*)?", re.DOTALL)
_SPACES = " '\u2019\u00a0\u202f\u2009"


def _number_pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+)"
    return re.compile(rf"[-+]?(?=[{mark}]?\d){whole}(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")


# By decimal mark. The other mark, or a space, may group thousands.
_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class MisreadableError(ValueError):
    """A cell that holds a number in a form that cannot be read with certainty."""


def _clean(cell: str) -> str:
    # A spreadsheet marks a number that is stored as text with a leading ' or with ="...".
    return cell.strip().lstrip("'=").strip('"').replace("\u2212", "-")


def decimal_mark(cells: Iterable[str], default: str | None) -> str:
    """Returns the mark that all `cells` agree on, or `default` where 1,234 could be either."""
    proof: dict[str, str] = {}
    doubtful = None
    for cell in map(_clean, cells):
        if "." in cell or "," in cell:
            marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
            if len(marks) == 1:
                proof.setdefault(marks[0], cell)
            elif marks:
                doubtful = cell
    if len(proof) == 2:
        raise MisreadableError(f"it mixes decimal marks, as in {proof['.']!r} and {proof[',']!r}")
    if not proof and doubtful and not (default and default in doubtful):
        raise MisreadableError(f"the mark in {doubtful!r} could be a decimal or a thousands mark")
    return next(iter(proof), ".")


def number(cell: str, mark: str) -> tuple[float, bool]:
    """Returns the value, or NaN if there is none, and whether the cell was an ordinary one."""
    text = _clean(cell)
    if _NUMBERS[mark].fullmatch(text):
        return float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")), True
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return float("-inf" if text.startswith("-") else "inf"), True
    if text.lower().lstrip("+-") in ("", "nan"):
        return float("nan"), True
    if wrapped := _WRAPPED.fullmatch(text):
        scalar = _SCALAR.fullmatch(wrapped[1] or wrapped[2] or "")
        is_number = scalar and _NUMBERS["."].fullmatch(scalar[1])
        return float(scalar[1] if scalar and is_number else "nan"), False
    # Dates, percentages and units: a number was there, and calling it NaN could hide a result.
    if re.search(r"\d", text) and not text.startswith("#"):
        raise MisreadableError(f"{cell[:40]!r} is not a plain number")
    return float("nan"), False
