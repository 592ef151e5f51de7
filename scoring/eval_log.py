"""Reads one eval_measurements.csv: as the harness wrote it, cut off, or out of a spreadsheet."""

import csv
import dataclasses
import functools
import io
import itertools
import operator
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.tables import DELIMITERS

from . import cells, files

FILE_NAME = "eval_measurements.csv"
_LIMIT_MB = 64
_MAX_TITLE_LINES = 20
# Thirty years. A spreadsheet that takes the decimal point for a thousands mark gives far more.
_MAX_SECONDS = 1e9
# No target has more decimals, so a value that was cut after these still hits or misses as it did.
_DECISIVE_DECIMALS = 6
_STEP_FIELDS = ("steps", "global_steps")

# The rows' line numbers, and the numbers by field.
_Fields = tuple[Sequence[int], dict[str, np.ndarray]]


@dataclasses.dataclass(frozen=True, eq=False)
class EvalLog:
    """One entry for each evaluation, in file order. NaN where a cell holds no number."""

    metric: str
    values: np.ndarray
    seconds: np.ndarray
    # The same as `seconds` in every known log. The official summaries read this one.
    submission_seconds: np.ndarray
    # What a budget in steps is charged.
    steps: np.ndarray
    global_steps: np.ndarray


class UnusableLogError(Exception):
    """The log holds nothing to score, so its trial is skipped."""


def read(path: Path, metric: str) -> tuple[EvalLog, list[str]]:
    """The log and remarks on what was irregular. Refuses a file that could be misread."""
    text = files.read_text(path, _LIMIT_MB)
    remarks: list[str] = []
    try:
        return _parse(text, metric, remarks), remarks
    except (cells.MisreadableError, csv.Error) as error:
        raise InputError(
            f"Cannot score {path}: {error}. Restore the file that the run wrote, correct it, "
            "or move the trial out of the pool."
        ) from None


@functools.lru_cache(maxsize=1024)
def _key(column: str) -> str:
    return re.sub(r"[\W_]", "", column).casefold()


def _parse(text: str, metric: str, remarks: list[str]) -> EvalLog:
    lines, fields = _as_written(text, metric) or _as_edited(text, metric, remarks)
    absent = np.full(len(lines), np.nan)
    resumes = fields.pop("resumes", absent)
    log = EvalLog(metric, **{**dict.fromkeys(_STEP_FIELDS, absent), **fields})
    _check_clock(log, resumes, lines, remarks)
    if np.isnan(log.values).all():
        remarks.append(f"no row has a value of validation/{metric}")
    return log


def _as_written(text: str, metric: str) -> _Fields | None:
    """A shortcut for the harness's own form, many times faster. None for anything else."""
    first, *lines = text.removesuffix("\n").split("\n")
    if not lines or not text.endswith("\n") or '"' in text:
        return None
    header = list(map(_key, first.split(",")))
    commas = len(header) - 1
    if not commas or "score" not in header:
        return None
    if any(x.count(",") != commas or not x[0].isdigit() for x in lines):
        return None
    columns = _columns(header, metric)
    try:
        table = np.loadtxt(
            lines, delimiter=",", usecols=[*columns.values()], comments=None, ndmin=2
        )
    except ValueError:
        return None
    table[np.isinf(table)] = np.nan
    return range(2, len(lines) + 2), dict(zip(columns, table.T, strict=True))


def _as_edited(text: str, metric: str, remarks: list[str]) -> _Fields:
    delimiter, header, rows = _table(text)
    columns = _columns(header, metric)
    # Without the final line break, the last line may have been cut anywhere.
    open_line = None if text.endswith("\n") else max(rows, default=None)
    for line in [line for line, row in rows.items() if _is_annotation(row)]:
        remarks.append(f"line {line} is not an evaluation and was dropped")
        del rows[line]
    if rows and (remark := _cut_off(rows, len(header), columns, open_line)):
        remarks.append(f"line {rows.popitem()[0]} {remark}")
    if not rows:
        raise UnusableLogError("no evaluation yet")
    for line, row in rows.items():
        if len(row) < len(header) or any(map(str.strip, row[len(header) :])):
            raise cells.MisreadableError(
                f"line {line} has {len(row)} cells and the header has {len(header)}"
            )
    numbers = _numbers(rows, header, set(columns.values()), delimiter, remarks)
    return list(rows), {field: numbers[column] for field, column in columns.items()}


def _table(text: str) -> tuple[str, list[str], dict[int, list[str]]]:
    """The delimiter, the header, and the rows that are not empty by their line number."""
    lines = io.StringIO(text, newline="")
    for skipped, line in enumerate(itertools.islice(lines, _MAX_TITLE_LINES)):
        delimiter = max(DELIMITERS, key=line.count)
        header = [_key(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])]
        if sum(map(bool, header)) > 1 and {"score", "accumulatedsubmissiontime"} & {*header}:
            while not header[-1]:
                header.pop()
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            rows = {}
            for row in reader:
                if _has_content(row, header):
                    rows[skipped + 1 + reader.line_num] = row
            return delimiter, header, rows
    if len(text.strip().splitlines()) <= 1:
        raise UnusableLogError("no evaluation yet")
    raise UnusableLogError("no header line with the column score")


def _has_content(row: list[str], header: list[str]) -> bool:
    """Neither empty nor the header again, as where two files were joined."""
    return any(map(str.strip, row)) and not all(map(operator.eq, map(_key, row), header))


def _columns(header: list[str], metric: str) -> dict[str, int]:
    """Where each field is. A field takes the first of its names that the header has."""
    names = {
        "values": [f"validation/{metric}"],
        "seconds": ["score", "accumulated_submission_time"],
        "submission_seconds": ["accumulated_submission_time", "score"],
        "steps": ["counted_steps", "global_step"],
        "global_steps": ["global_step", "counted_steps"],
        "resumes": ["preemption_count"],
    }
    columns = {}
    for field, choices in names.items():
        if name := next((name for name in choices if _key(name) in header), None):
            if header.count(_key(name)) > 1:
                raise cells.MisreadableError(f"it has more than one column {name}")
            columns[field] = header.index(_key(name))
    if "values" not in columns:
        raise UnusableLogError(f"no column validation/{metric}")
    return columns


def _is_annotation(row: list[str]) -> bool:
    """Units would shift the row numbers, and totals would pass for a very good evaluation."""
    label = next(filter(None, map(str.strip, row)))
    if re.match(r"(?i)#\s|(grand |sub)?(totals?|sum|summe|mean|average)\b", label):
        return True
    return label.lower() != "nan" and not re.search(r"\d", "".join(row))


def _cut_off(
    rows: dict[int, list[str]], width: int, columns: dict[str, int], open_line: int | None
) -> str | None:
    """Why the last row has to go, if it does."""
    *earlier, row = list(rows.values())[-2:]
    if len(row) < width:
        return "is cut off and was dropped"
    if max(rows) != open_line or len(row) > width:
        return None
    # Editors also leave out the last line break, so only a cell that looks cut is dropped.
    last = {field for field, column in columns.items() if column == width - 1} - {"resumes"}
    if last.intersection(_STEP_FIELDS):
        cut = bool(earlier) and len(row[-1]) < len(earlier[0][-1])
    else:
        cut = bool(last) and not re.search(rf"[.,]\d{{{_DECISIVE_DECIMALS},}}\s*$", row[-1])
    return "seems cut off and was dropped; if it is whole, add a line break" if cut else None


def _numbers(
    rows: dict[int, list[str]],
    header: list[str],
    wanted: set[int],
    delimiter: str,
    remarks: list[str],
) -> dict[int, np.ndarray]:
    # Columns of notes may be written any way, so only the harness's own decide the decimal mark.
    numeric = wanted | {i for i, name in enumerate(header) if re.match(r"acc|val|tra|tes", name)}
    mark = cells.decimal_mark(
        (row[i] for row in rows.values() for i in sorted(numeric)),
        default="." if delimiter == "," else None,
    )
    numbers = {i: np.empty(len(rows)) for i in wanted}
    odd = []
    for position, (line, row) in enumerate(rows.items()):
        for i in wanted:
            try:
                value, ordinary = cells.number(row[i], mark)
            except cells.MisreadableError as error:
                raise cells.MisreadableError(f"on line {line}, {error}") from None
            numbers[i][position] = value = value if np.isfinite(value) else np.nan
            if not ordinary:
                odd.append(f"{row[i][:40]!r} on line {line} was read as {value:g}")
    if odd:
        remarks.append(odd[0] + (f", and {len(odd) - 1} more such cells" if odd[1:] else ""))
    return numbers


def _check_clock(
    log: EvalLog, resumes: np.ndarray, lines: Sequence[int], remarks: list[str]
) -> None:
    for name, column, wrong in (
        ("time", log.seconds, (log.seconds < 0) | (log.seconds > _MAX_SECONDS)),
        ("step count", log.steps, (log.steps < 0) | (log.steps % 1 > 0)),
    ):
        if wrong.any():
            at = int(wrong.argmax())
            raise cells.MisreadableError(f"line {lines[at]} has the {name} {column[at]:g}")
    if (untimed := np.isnan(log.seconds)).any():
        if untimed.all():
            raise UnusableLogError("no row has a time")
        remarks.append(f"line {lines[untimed.argmax()]} has no time, so it cannot be a hit")
    back = np.flatnonzero((log.seconds[1:] < log.seconds[:-1]) | (log.steps[1:] < log.steps[:-1]))
    if back.size:
        line = lines[back[0] + 1]
        unexplained = sum(not resumes[i + 1] > resumes[i] for i in back)
        if unexplained > 1 or (unexplained and np.nanmin(log.seconds) < log.seconds[0]):
            raise cells.MisreadableError(
                f"time or step goes back on line {line} though the run was not resumed there, "
                "so the rows seem to have been sorted"
            )
        remarks.append(f"time or step goes back on line {line}; rows are taken in file order")
