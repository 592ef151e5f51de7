"""Reads a trial's CSV logs: as the harness wrote them, cut off, or saved by a spreadsheet."""

import contextlib
import csv
import dataclasses
import functools
import io
import itertools
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.tables import DELIMITERS
from algorithmic_efficiency.results import log_numbers, stored_files
from algorithmic_efficiency.results.log_numbers import MisreadableError
from algorithmic_efficiency.rules import official_goals

_LIMIT_MIB = 64
FULL_LOG_LIMIT_MIB = 512
_MAX_TITLE_LINES = 20
# Thirty years. A spreadsheet that takes the decimal point for a thousands mark gives far more.
_MAX_SECONDS = 1e9
# No target has more decimals, so a value cut after these still reaches or misses it as before.
_DECISIVE_DECIMALS = 6
_STEP_FIELDS = ("steps", "global_steps")
_EMPTY = "no evaluation yet"
_SPLITS = ("train", "validation", "test")
_CLOCK_COLUMNS = (
    "accumulated_submission_time",
    "counted_steps",
    "global_step",
    "preemption_count",
    "score",
)
# The columns that the harness writes besides the metrics.
HARNESS_COLUMNS = (
    *_CLOCK_COLUMNS,
    "accumulated_eval_time",
    "accumulated_input_time",
    "accumulated_logging_time",
    "total_duration",
)
# A line is the header if it has one of these columns, which are spelt as `_key` returns them.
_TIME_KEYS = frozenset({"score", "accumulatedsubmissiontime"})
_TIME_OR_STEP_KEYS = _TIME_KEYS | {"globalstep"}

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

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[str, Any]], metric: str) -> Self:
        """Returns the log that the harness writes for these evaluations. There may be none."""
        names = "score", "accumulated_submission_time", "counted_steps", "global_step"
        columns = ([row.get(name) for row in rows] for name in (f"validation/{metric}", *names))
        return cls(metric, *(np.array(column, dtype=float) for column in columns))

    def first(self, count: int) -> Self:
        """Returns the log of the first `count` evaluations."""
        columns = {name: array[:count] for name, array in vars(self).items() if name != "metric"}
        return type(self)(self.metric, **columns)

    @classmethod
    def of_columns(cls, columns: Mapping[str, np.ndarray], metric: str) -> Self | None:
        """Returns the log in what `read_columns` gave, or None if it lacks the metric or a time."""
        arrays = list(columns.values())
        try:
            positions = _columns(list(map(_key, columns)), metric)
        except (UnusableLogError, MisreadableError):
            return None
        fields = dict.fromkeys(("seconds", *_STEP_FIELDS), np.full(len(arrays[0]), np.nan))
        for field in positions.keys() - {"resumes"}:
            column = arrays[positions[field]]
            fields[field] = np.where(np.isinf(column), np.nan, column)
        return None if np.isnan(fields["seconds"]).all() else cls(metric, **fields)


class UnusableLogError(Exception):
    """The log holds nothing to score, so its trial is skipped."""


class _Table(NamedTuple):
    delimiter: str
    # The header's cells as they are written, and as `_key` returns them.
    names: list[str]
    keys: list[str]
    # The rows that are not empty, by their line number.
    rows: dict[int, list[str]]


def read(path: Path, metric: str) -> tuple[EvalLog, list[str]]:
    """Returns what scoring needs of an evaluation log, and remarks on whatever was irregular.

    Raises:
        UnusableLogError: If the log has no evaluation, or no column validation/<metric>.
        InputError: If the file cannot be read, or could be misread.
    """
    text = stored_files.decode(stored_files.read_bytes(path, _LIMIT_MIB), path)
    remarks: list[str] = []
    with _refusing(path):
        return _parse(text, metric, remarks), remarks


def read_columns(path: Path, metric: str | None = None) -> tuple[dict[str, np.ndarray], list[str]]:
    """Returns every numeric column of an evaluation log by its name, and remarks as `read` does.

    An empty cell is NaN, and an infinite value stays infinite. A log that has no evaluation yet
    gives no columns.

    Args:
        path: The log.
        metric: A cell such as "12%" is refused in the time, the step and validation/<metric>, or
            with None in any validation metric. In other columns it is NaN, with a remark.

    Raises:
        InputError: If the file cannot be read, or could be misread.
    """
    text = stored_files.decode(stored_files.read_bytes(path, _LIMIT_MIB), path)
    remarks: list[str] = []
    with _refusing(path):
        lines, columns = _all_columns(text, metric, remarks)
        columns = {name: column for name, column in columns.items() if column.dtype == float}
        absent = np.full(len(lines), np.nan)
        seconds = columns.get("score", columns.get("accumulated_submission_time", absent))
        steps = columns.get("counted_steps", columns.get("global_step", absent))
        with contextlib.suppress(UnusableLogError):
            _check_clock(seconds, steps, columns.get("preemption_count", absent), lines, remarks)
    return columns, remarks


def parse_full_log(content: bytes, path: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    """Returns the columns in the content of a measurements.csv, and remarks as `read` does.

    A submission may log text, and such a column has the dtype `object`.
    """
    remarks: list[str] = []
    with _refusing(path):
        return _all_columns(stored_files.decode(content, path), None, remarks)[1], remarks


def read_as_written(path: Path) -> list[list[str]]:
    """Returns the header and the rows of a log that a spreadsheet saved, in the harness's form."""
    columns, _ = parse_full_log(stored_files.read_bytes(path, FULL_LOG_LIMIT_MIB), path)

    def cell(value: float | str | None) -> str:
        if not isinstance(value, float):
            return value or ""
        return "" if np.isnan(value) else repr(value).removesuffix(".0")

    rows = zip(*(map(cell, column.tolist()) for column in columns.values()), strict=True)
    return [list(columns), *map(list, rows)] if columns else []


@contextlib.contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except (MisreadableError, csv.Error) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Restore the file that the run wrote, correct it, "
            "or move the trial's folder elsewhere."
        ) from None


@functools.lru_cache(maxsize=1024)
def _key(column: str) -> str:
    """Returns a column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", column).casefold()


def _parse(text: str, metric: str, remarks: list[str]) -> EvalLog:
    lines, fields = _as_written(text, metric) or _as_edited(text, metric, remarks)
    absent = np.full(len(lines), np.nan)
    resumes = fields.pop("resumes", absent)
    log = EvalLog(metric, **{**dict.fromkeys(_STEP_FIELDS, absent), **fields})
    _check_clock(log.seconds, log.steps, resumes, lines, remarks)
    if np.isnan(log.values).all():
        remarks.append(f"no row has a value of validation/{metric}")
    return log


def _as_written(text: str, metric: str) -> _Fields | None:
    """Parses the harness's own form, many times faster than `_as_edited`. Else returns None."""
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
    table = _table(text, _TIME_KEYS)
    columns = _columns(table.keys, metric)
    last = {field for field, column in columns.items() if column == len(table.keys) - 1}
    _keep_whole_rows(table, text, last - {"resumes"}, remarks)
    wanted = set(columns.values())
    numbers = _numbers(table, wanted, _decimal_mark(table, wanted), remarks)
    for column in numbers.values():
        column[np.isinf(column)] = np.nan
    return list(table.rows), {field: numbers[column] for field, column in columns.items()}


def _all_columns(text: str, metric: str | None, remarks: list[str]) -> _Fields:
    try:
        table = _table(text, _TIME_OR_STEP_KEYS)
        names = _standard_names(table.names)
        is_count = names[-1].endswith(("_step", "_steps", "_count", "num_examples"))
        _keep_whole_rows(table, text, {"steps" if is_count else "values"}, remarks)
    except UnusableLogError as error:
        if str(error) != _EMPTY:
            remarks.append(str(error))
        return [], {}
    # Without quotation marks, a comma that separates cells cannot be part of a number too.
    is_plain = table.delimiter == "," and '"' not in text
    usual = {i for i, name in enumerate(names) if name in (*HARNESS_COLUMNS, "loss")}
    mark = "." if is_plain else _decimal_mark(table, usual)
    columns = {}
    for i, (name, cells) in enumerate(
        zip(names, zip(*table.rows.values(), strict=False), strict=False)
    ):
        if not name:
            continue
        is_scored = name == f"validation/{metric}" if metric else name.startswith("validation/")
        is_vital = is_scored or name in _CLOCK_COLUMNS
        if name in columns:
            if is_vital:
                raise MisreadableError(f"it has more than one column {name}")
            remarks.append(f"column {i + 1} is named {name} again, and was left out")
            continue
        if is_plain:
            with contextlib.suppress(ValueError):
                columns[name] = np.array([float(cell or "nan") for cell in cells])
                continue
        is_standard = name in HARNESS_COLUMNS or name.partition("/")[0] in _SPLITS
        if is_standard or _holds_numbers(cells, mark):
            columns[name] = _numbers(table, {i}, mark, remarks, refuses=is_vital)[i]
        else:
            columns[name] = np.array([cell or None for cell in cells], dtype=object)
    return list(table.rows), columns


def _holds_numbers(cells: Sequence[str], mark: str) -> bool:
    try:
        read = [log_numbers.number(cell, mark) for cell in cells]
    except MisreadableError:
        return False
    return all(ordinary or not np.isnan(value) for value, ordinary in read)


def _standard_names(written: list[str]) -> list[str]:
    """Returns the names as the harness spells them, if someone has restyled the header."""
    names = [name.strip() for name in written]
    metrics = (*official_goals.METRICS, "ctc_loss", "num_examples")
    standard = [*HARNESS_COLUMNS, *(f"{split}/{m}" for split in _SPLITS for m in metrics)]
    if all(name in standard for name in names if _key(name) in _TIME_OR_STEP_KEYS):
        return names
    by_key = {_key(name): name for name in standard}
    return [by_key.get(_key(name), name.lower().replace(" ", "_")) for name in names]


def _table(text: str, header_keys: frozenset[str]) -> _Table:
    lines = io.StringIO(text, newline="")
    for skipped, line in enumerate(itertools.islice(lines, _MAX_TITLE_LINES)):
        delimiter = max(DELIMITERS, key=line.count)
        names = next(csv.reader([line], delimiter=delimiter), [])
        keys = list(map(_key, names))
        if sum(map(bool, keys)) > 1 and header_keys.intersection(keys):
            while not keys[-1]:
                keys.pop()
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            rows = {}
            for row in reader:
                if _has_content(row, keys):
                    rows[skipped + 1 + reader.line_num] = row
            return _Table(delimiter, names[: len(keys)], keys, rows)
    if len(text.strip().splitlines()) <= 1:
        raise UnusableLogError(_EMPTY)
    raise UnusableLogError("no header line with the column score")


def _keep_whole_rows(table: _Table, text: str, last_fields: set[str], remarks: list[str]) -> None:
    """Drops annotations and a last row that is cut off, and refuses rows of another length.

    `last_fields` names the fields of `EvalLog` that are read from the last column.
    """
    rows, width = table.rows, len(table.keys)
    # Without the final line break, the last line may have been cut anywhere.
    open_line = None if text.endswith("\n") else max(rows, default=None)
    for line in [line for line, row in rows.items() if _is_annotation(row)]:
        remarks.append(f"line {line} is not an evaluation and was dropped")
        del rows[line]
    if rows and (remark := _cut_off(rows, width, last_fields, open_line)):
        remarks.append(f"line {rows.popitem()[0]} {remark}")
    if not rows:
        raise UnusableLogError(_EMPTY)
    for line, row in rows.items():
        if len(row) < width or any(map(str.strip, row[width:])):
            raise MisreadableError(f"line {line} has {len(row)} cells and the header has {width}")


def _has_content(row: list[str], header: list[str]) -> bool:
    """Returns False for an empty row, and for the header again, as where files were joined."""
    return any(map(str.strip, row)) and not all(map(operator.eq, map(_key, row), header))


def _columns(header: list[str], metric: str) -> dict[str, int]:
    """Returns each field's column. A field takes the first of its names that the header has."""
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
                raise MisreadableError(f"it has more than one column {name}")
            columns[field] = header.index(_key(name))
    if "values" not in columns:
        raise UnusableLogError(f"no column validation/{metric}")
    return columns


def _is_annotation(row: list[str]) -> bool:
    """Returns True for a row of units or of totals, which could pass for a good evaluation."""
    label = next(filter(None, map(str.strip, row)))
    if re.match(r"(?i)#\s|(grand |sub)?(totals?|sum|summe|mean|average)\b", label):
        return True
    return label.lower() != "nan" and not re.search(r"\d", "".join(row))


def _cut_off(
    rows: dict[int, list[str]], width: int, last_fields: set[str], open_line: int | None
) -> str | None:
    """Returns why the last row has to be dropped, or None if it is whole."""
    *earlier, row = list(rows.values())[-2:]
    if len(row) < width:
        return "is cut off and was dropped"
    if max(rows) != open_line or len(row) > width:
        return None
    # Editors also leave out the last line break, so only a cell that looks cut is dropped.
    if last_fields.intersection(_STEP_FIELDS):
        cut = bool(earlier) and len(row[-1]) < len(earlier[0][-1])
    else:
        cut = bool(last_fields) and not re.search(rf"[.,]\d{{{_DECISIVE_DECIMALS},}}\s*$", row[-1])
    return "seems cut off and was dropped; if it is whole, add a line break" if cut else None


def _decimal_mark(table: _Table, wanted: set[int]) -> str:
    # Columns of notes may be written any way, so only the harness's own decide the decimal mark.
    own = {i for i, key in enumerate(table.keys) if re.match(r"acc|val|tra|tes", key)}
    return log_numbers.decimal_mark(
        (row[i] for row in table.rows.values() for i in sorted(wanted | own)),
        default="." if table.delimiter == "," else None,
    )


def _numbers(
    table: _Table, wanted: set[int], mark: str, remarks: list[str], refuses: bool = True
) -> dict[int, np.ndarray]:
    """Returns the wanted columns. Unless it `refuses` a doubtful cell, that cell is NaN."""
    rows = table.rows
    numbers = {i: np.empty(len(rows)) for i in wanted}
    odd = []
    for position, (line, row) in enumerate(rows.items()):
        for i in wanted:
            try:
                value, ordinary = log_numbers.number(row[i], mark)
            except MisreadableError as error:
                if refuses:
                    raise MisreadableError(f"on line {line}, {error}") from None
                value, ordinary = np.nan, False
            numbers[i][position] = value
            if not ordinary:
                odd.append(f"{row[i][:40]!r} on line {line} was read as {value:g}")
    if odd:
        remarks.append(odd[0] + (f", and {len(odd) - 1} more such cells" if odd[1:] else ""))
    return numbers


def _check_clock(
    seconds: np.ndarray,
    steps: np.ndarray,
    resumes: np.ndarray,
    lines: Sequence[int],
    remarks: list[str],
) -> None:
    for name, column, wrong in (
        ("time", seconds, (seconds < 0) | (seconds > _MAX_SECONDS)),
        ("step count", steps, (steps < 0) | (steps % 1 > 0)),
    ):
        if wrong.any():
            at = int(wrong.argmax())
            raise MisreadableError(f"line {lines[at]} has the {name} {column[at]:g}")
    if (untimed := np.isnan(seconds)).any():
        if untimed.all():
            raise UnusableLogError("no row has a time")
        remarks.append(f"line {lines[untimed.argmax()]} has no time, so it cannot reach the target")
    back = np.flatnonzero((seconds[1:] < seconds[:-1]) | (steps[1:] < steps[:-1]))
    if back.size:
        line = lines[back[0] + 1]
        unexplained = sum(not resumes[i + 1] > resumes[i] for i in back)
        if unexplained > 1 or (unexplained and np.nanmin(seconds) < seconds[0]):
            raise MisreadableError(
                f"time or step goes back on line {line} though the run was not resumed there, "
                "so the rows seem to have been sorted"
            )
        remarks.append(f"time or step goes back on line {line}; rows are taken in file order")
