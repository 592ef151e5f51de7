"""A CSV file that grows by appending, and whose columns are not known in advance."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from algorithmic_efficiency.io import files
from algorithmic_efficiency.results import eval_log


class CsvLog:
    """The first row's names are sorted, and later ones are added on the right.

    Only a row that brings a new name rewrites the file, to extend the header.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._columns: dict[str, None] = {}
        self._file: io.TextIOWrapper | None = None
        self.rows = 0

    def rewind(self, rows: int, overflow: Path) -> None:
        """Continues an existing file after its first `rows` rows. The rest go to `overflow`."""
        if not self._path.exists():
            return
        header, *body = self._read() or [[]]
        if "global_step" not in header or header[0].startswith("\ufeff"):
            # A spreadsheet has saved the file since. New rows must match the old ones in form.
            header, *body = eval_log.read_as_written(self._path) or [header, *body]
        if body[rows:]:
            _write(overflow, header, body[rows:])
        self._columns, self.rows = dict.fromkeys(header), len(body[:rows])
        _write(self._path, header, body[:rows])

    def replace(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Makes `rows` the whole content of the file."""
        self.close()
        self._columns = dict.fromkeys(name for row in rows for name in sorted(row))
        self.rows = len(rows)
        body = ([row.get(name) for name in self._columns] for row in rows)
        _write(self._path, list(self._columns), body)

    def read_rows(self) -> Iterator[dict[str, str]]:
        """Yields each row's cells by the names of their columns."""
        header, *body = self._read() if self.rows else [[]]
        for row in body:
            yield dict(zip(header, row, strict=False))

    def append(self, row: Mapping[str, Any]) -> None:
        if not row.keys() <= self._columns.keys():
            self.close()
            body = self._read()[1:] if self.rows else []
            self._columns.update(dict.fromkeys(sorted(row)))
            _write(self._path, list(self._columns), body)
        if self._file is None:
            self._file = self._path.open("a", encoding="utf-8", newline="")
            self._writer = csv.writer(self._file, lineterminator="\n")
        self._writer.writerow([row.get(name) for name in self._columns])
        self._file.flush()
        self.rows += 1

    def sync(self) -> None:
        if self._file is not None:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _read(self) -> list[list[str]]:
        """Returns the cells untouched: no damage after a checkpoint may prevent resuming."""
        with self._path.open(encoding="utf-8", errors="replace", newline="") as file:
            return list(csv.reader(file))


def _write(path: Path, header: Sequence[str], body: Iterable[list[Any]]) -> None:
    text = io.StringIO()
    padded = (row + [""] * (len(header) - len(row)) for row in body)
    csv.writer(text, lineterminator="\n").writerows([header, *padded])
    with files.replacing(path) as file:
        file.write(text.getvalue().encode())
