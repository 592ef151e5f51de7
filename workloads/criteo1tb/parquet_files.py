"""From Parquet files of the click logs to the model's inputs."""

import collections
import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

from . import CATEGORIES, COUNTS, lines

_BATCH_ROWS = 1 << 14
# The partition's key, and the index that pandas saves.
_NOT_DATA = re.compile(r"day|__index_level_\d+__")
_NUMBERED = re.compile(r"(.*?)(\d*)", re.ASCII | re.DOTALL)
_FORMAT = (
    f"Expected a label of 0 or 1, {COUNTS} columns of whole numbers, and {CATEGORIES} of strings "
    "with 8 lower-case hexadecimal digits. Numbers and strings may be missing."
)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def count_rows(path: Path) -> int:
    """Reads only the file's footer, and raises InputError if the columns are not the logs'."""
    with _opened(path) as (file, _):
        return file.metadata.num_rows


def parse(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields inputs and labels, as `lines.parse` does for the same rows as text."""
    with _opened(path) as (file, names):
        first_row = 1
        for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
            if not batch.num_rows:
                continue
            columns = [batch.column(name) for name in names]
            try:
                yield _features(columns)
            except ValueError:
                raise _bad_value(columns, names, path, first_row) from None
            first_row += batch.num_rows


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, list[str]]]:
    """Yields the file, and the names of its columns in the order of a line's fields."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, page_checksum_verification=True) as file:
            names = _in_field_order(file.schema_arrow.names, path)
            for field, name in enumerate(names):
                _check_type(file.schema_arrow.field(name), field, path)
            yield file, names
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is truncated or corrupt ({plain(error)}). Get a fresh copy."
        ) from None


def _in_field_order(all_names: Sequence[str], path: Path) -> list[str]:
    """Numbered names, such as I1 to I13, go by their numbers. Any others go by their positions."""
    names = [name for name in all_names if not _NOT_DATA.fullmatch(name)]
    if not len(names) == len({*names}) == lines.FIELDS:
        raise InputError(
            f"{path} has {len({*names})} different columns, not {lines.FIELDS}: "
            f"{plain(', '.join(names)):.200}. {_FORMAT}"
        )
    by_stem = collections.defaultdict(list)
    for name in names:
        stem, number = _NUMBERED.fullmatch(name).groups()  # type: ignore[union-attr]
        by_stem[stem].append((int(number or -1), name))
    groups = sorted(by_stem.values(), key=len)
    if [*map(len, groups)] in ([1, COUNTS, CATEGORIES], [lines.FIELDS]):
        return [name for group in groups for _, name in sorted(group)]
    return names


def _check_type(column: Any, field: int, path: Path) -> None:
    from pyarrow import types

    kind = column.type.value_type if types.is_dictionary(column.type) else column.type
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    # A token that is stored as a number could be its digits or their value, or a renumbering.
    if not (types.is_null(kind) or _is_text(kind) or (is_number and field <= COUNTS)):
        raise InputError(f"The column {plain(column.name)} of {path} holds {kind}. {_FORMAT}")


def _is_text(kind: Any) -> bool:
    return "string" in str(kind).partition("<")[0] or "binary" in str(kind).partition("<")[0]


def _features(columns: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Raises ValueError if any value is wrong."""
    return lines.features([_as_parsed(column, field) for field, column in enumerate(columns)])


def _as_parsed(column: Any, field: int) -> Any:
    """Returns the column with the type, and the missing values, that it has as parsed text."""
    import pyarrow as pa
    from pyarrow import compute

    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if _is_text(column.type):
        column = column.cast(pa.string())
        column = compute.if_else(compute.is_in(column, pa.array(lines.MISSING)), None, column)
    elif pa.types.is_floating(column.type):
        column = compute.if_else(compute.is_nan(column), None, column)
    # Not `safe`, since a count above 2**24 is rounded, as it is from text.
    return column.cast(lines.column_types()[field], safe=False)


def _bad_value(columns: Sequence[Any], names: Sequence[str], path: Path, row: int) -> InputError:
    """Finds the first wrong row by halving, and then its first wrong value."""
    import pyarrow as pa

    def is_wrong(part: Sequence[Any]) -> bool:
        try:
            _features(part)
        except ValueError:
            return True
        return False

    while (half := len(columns[0]) // 2) > 0:
        if is_wrong(first := [column[:half] for column in columns]):
            columns = first
        else:
            columns, row = [column[half:] for column in columns], row + half
    field = next(
        field
        for field in range(lines.FIELDS)
        if is_wrong([*columns[: field + 1], *[pa.nulls(1)] * (lines.FIELDS - field - 1)])
    )
    return InputError(
        f"Row {row:,} of {path} has {columns[field][0].as_py()!r:.40} in the column "
        f"{plain(names[field])}. {_FORMAT} Correct it, or get a fresh copy."
    )
