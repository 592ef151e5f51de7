"""A .npy file that is appended to along its first axis, and hashed as it is written."""

import hashlib
import os
from pathlib import Path

import numpy as np

from algorithmic_efficiency.data.store import ArrayEntry

_BLOCK_BYTES = 8 << 20


class GrowingArray:
    """An array on disk that starts with no rows.

    If an interrupted attempt left the file, its rows are overwritten, unless `adopt` keeps them.
    """

    def __init__(self, path: Path, dtype: np.dtype, row_shape: tuple[int, ...]) -> None:
        self.path, self.dtype, self.row_shape = path, dtype, row_shape
        self.rows = 0
        self._digest = hashlib.sha256()
        self._row_bytes = np.empty((1, *row_shape), dtype).nbytes
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file = path.open("r+b" if path.exists() else "w+b")
        self._write_header()
        self._start = self.file.tell()

    @property
    def nbytes(self) -> int:
        return self.rows * self._row_bytes

    def append(self, rows: np.ndarray) -> None:
        if (rows.dtype, rows.shape[1:]) != (self.dtype, self.row_shape):
            raise ValueError(
                f"{self.path} has rows of {self.dtype}{self.row_shape}, "
                f"not {rows.dtype}{rows.shape[1:]}"
            )
        data = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
        self.file.write(data)
        self._digest.update(data)
        self.rows += len(rows)

    def digest_of(self, rows: int) -> "hashlib._Hash":
        """Returns the hash that the array would have if it adopted the file's first `rows` rows."""
        digest = self._digest.copy()
        left = (rows - self.rows) * self._row_bytes
        while left > 0 and (block := self.file.read(min(left, _BLOCK_BYTES))):
            digest.update(block)
            left -= len(block)
        self.file.seek(self._start + self.nbytes)
        return digest

    def adopt(self, rows: int, digest: "hashlib._Hash") -> None:
        """Keeps the file's first `rows` rows, whose hash `digest_of` returned."""
        self.rows, self._digest = rows, digest
        self.file.seek(self._start + self.nbytes)

    def read(self) -> np.ndarray:
        """Returns the rows so far, memory-mapped."""
        self.file.flush()
        shape = (self.rows, *self.row_shape)
        if not self.nbytes:
            return np.empty(shape, self.dtype)
        return np.asarray(np.memmap(self.path, self.dtype, "r", self._start, shape))

    def entry(self) -> ArrayEntry:
        """Returns the array's entry in the manifest."""
        shape = [self.rows, *self.row_shape]
        return {"dtype": self.dtype.str, "shape": shape, "sha256": self._digest.hexdigest()}

    def finish(self) -> None:
        """Writes the final shape into the header, and flushes the file to disk."""
        self.file.truncate()
        # NumPy pads the header so that the first axis can grow without moving the data.
        self.file.seek(0)
        self._write_header()
        self.file.flush()
        os.fsync(self.file.fileno())

    def _write_header(self) -> None:
        shape = (self.rows, *self.row_shape)
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self.file, header)
