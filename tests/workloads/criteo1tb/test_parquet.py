"""Parquet files of the click logs give the data that the same rows give as text."""

import numpy as np
import pyarrow as pa
import pytest

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workloads.criteo1tb import parquet_files, prepare
from tests.data import sources
from tests.workloads.criteo1tb import parquet
from tests.workloads.criteo1tb.test_data import LOG, REFERENCE, parsed

# With a count that float32 rounds, and tokens that count as missing.
LINES = [*LOG[:60], b"1\t16777219\t-3" + b"\t" * 11 + b"\t-1" * 26 + b"\n"]
LINES += [f"{line}\n".encode() for line in REFERENCE["lines"]]
TABLE = parquet.as_table(LINES)
DAYS = {"2015-02-27": LOG[:130], "2015-02-28": LOG[130:300], "2015-03-01": LOG[300:]}


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    monkeypatch.setenv("ALGOEFF_PREPARE_WORKERS", "1")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read(table, folder):
    path = write(folder, {"day.parquet": parquet.as_bytes(table)}) / "day.parquet"
    return [np.concatenate(part) for part in zip(*parquet_files.parse(path), strict=True)]


def changed(fields, change, table=TABLE):
    columns = [change(c) if n in fields else c for n, c in enumerate(table.columns)]
    return pa.table(columns, table.column_names)


NUMBERS, TOKENS = range(14), range(14, 40)
FORMS = {
    "as it is": lambda: TABLE,
    "columns sorted by name": lambda: TABLE.select(sorted(parquet.NAMES)),
    "numbered through, and sorted": lambda: TABLE.rename_columns(
        [f"_c{n}" for n in range(40)]
    ).select(sorted(f"_c{n}" for n in range(40))),
    "names without numbers": lambda: TABLE.rename_columns(["x" * (40 - n) for n in range(40)]),
    "with the day": lambda: TABLE.add_column(0, "day", pa.array([3] * len(TABLE))),
    "through pandas": lambda: pa.Table.from_pandas(TABLE.to_pandas(), preserve_index=True),
    "NaN for missing": lambda: changed(NUMBERS, lambda c: c.cast("float64").fill_null(np.nan)),
    "all strings": lambda: changed(range(40), lambda c: c.cast("string").fill_null("")),
    "a boolean label": lambda: changed([0], lambda c: c.cast("bool")),
    "categories": lambda: changed(TOKENS, lambda c: c.dictionary_encode()),
    "bytes": lambda: changed(TOKENS, lambda c: c.cast("large_binary")),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_way_a_table_was_saved_does_not_matter(tmp_path, form):
    for got, expected in zip(read(FORMS[form](), tmp_path), parsed(b"".join(LINES)), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_column_without_any_value_may_have_no_type(tmp_path):
    table = changed(range(1, 40), lambda c: pa.nulls(len(c)), TABLE[:1])
    np.testing.assert_equal(read(table, tmp_path), parsed(LINES[0][:1] + b"\t" * 39))


@pytest.mark.parametrize(
    ("field", "value"),
    [(0, None), (0, 2), (3, 1.5), (3, np.inf), (14, "1234567"), (39, "A6FD0F2D"), (20, "é2345678")],
)
def test_a_wrong_value_is_named(tmp_path, monkeypatch, field, value):
    monkeypatch.setattr(parquet_files, "_BATCH_ROWS", 20)
    values = TABLE.column(field).to_pylist()
    values[46] = value
    message = f"Row 47 of .*day.parquet has {value!r} in the column {parquet.NAMES[field]}\\."
    with pytest.raises(InputError, match=message):
        read(changed([field], lambda _: pa.array(values)), tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: parquet.as_bytes(TABLE)[:-9], "is truncated or corrupt"),
        (lambda: b"".join(LINES), "is truncated or corrupt"),
        (lambda: parquet.as_bytes(TABLE.drop_columns("C7")), "has 39 different columns, not 40"),
        (lambda: parquet.as_bytes(TABLE[:0]), "has no lines"),
        (
            lambda: parquet.as_bytes(changed([15], lambda c: pa.array([12345678] * len(c)))),
            "column C2 of .* holds int64",
        ),
    ],
)
def test_another_kind_of_file_is_refused(tmp_path, content, message):
    source = write(tmp_path / "raw", {"day=2015-02-15/part-0.parquet": content()})
    with pytest.raises(InputError, match=message):
        sources.prepare("criteo1tb", source, tmp_path)


def as_text(folder, days):
    return write(folder, {f"day_{n}": b"".join(lines) for n, lines in enumerate(days)})


@pytest.mark.parametrize("layout", ["partitions", "the hub's", "a file a day"])
def test_text_and_parquet_give_the_same_data(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(prepare, "PIECE_LINES", 50)
    text = sources.prepare("criteo1tb", as_text(tmp_path / "text", DAYS.values()), tmp_path / "a")
    files = parquet.partitions(DAYS) | {"day=2015-02-27/_SUCCESS": b""}
    files["day=2015-02-27/._part-8-c000.snappy.parquet"] = b"left by macOS"
    if layout == "a file a day":
        tables = enumerate(map(parquet.as_table, DAYS.values()))
        files = {f"day_{n}.parquet": parquet.as_bytes(table) for n, table in tables}
    write(tmp_path / ("raw/data" if layout == "the hub's" else "raw"), files)
    data = sources.prepare("criteo1tb", tmp_path / "raw", tmp_path / "b")
    assert (data.content_hash, data.info) == (text.content_hash, text.info)


def test_only_text_is_known_to_have_the_official_splits(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "OFFICIAL_SIZES", {"train": 46, "validation": 1, "test": 1})
    days = [LOG[2 * day : 2 * day + 2] for day in range(24)]
    tables = enumerate(map(parquet.as_table, days))
    raw = write(tmp_path / "raw", {f"day_{n}.parquet": parquet.as_bytes(t) for n, t in tables})
    reason = sources.prepare("criteo1tb", raw, tmp_path / "a").unofficial_reason
    assert "not known to have the rows in the order of the text" in reason
    assert (
        sources.prepare("criteo1tb", as_text(raw, days), tmp_path / "b").unofficial_reason is None
    )
