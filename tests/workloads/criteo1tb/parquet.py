"""Lines of the click logs as Parquet files, written without the code under test."""

import io

import pyarrow as pa
from pyarrow import parquet

NAMES = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]


def as_table(lines):
    """Whole numbers and strings. An empty field is null."""
    rows = [line.decode().rstrip("\n").split("\t") for line in lines]
    numbers = [[int(row[n]) if row[n] else None for row in rows] for n in range(14)]
    tokens = [[row[n] or None for row in rows] for n in range(14, 40)]
    columns = [pa.array(values, pa.int64()) for values in numbers]
    return pa.table([*columns, *(pa.array(values, pa.string()) for values in tokens)], NAMES)


def as_bytes(table):
    parquet.write_table(table, file := io.BytesIO(), row_group_size=37)
    return file.getvalue()


def partitions(days):
    """Files by their paths: a folder for each day, whose last part is empty, as Spark's may be."""
    return {
        f"day={date}/part-{number}-c000.snappy.parquet": as_bytes(as_table(lines[at : at + 45]))
        for date, lines in days.items()
        # From 8, so that the order of the numbers is not that of the names.
        for number, at in enumerate(range(0, len(lines) + 45, 45), 8)
    }
