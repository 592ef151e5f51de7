"""Writing prepared data so that a folder is either complete or absent.

Arrays grow in a hidden sibling of the destination, which is renamed once the manifest is on disk.
"""

import contextlib
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.data import store
from algorithmic_efficiency.errors import InputError

_log = logging.getLogger(__name__)


class _GrowingArray:
    def __init__(self, path: Path, first: np.ndarray) -> None:
        self._dtype, self._row_shape = first.dtype, first.shape[1:]
        self._rows = 0
        self._digest = hashlib.sha256()
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file = path.open("wb")
        self._write_header()

    def append(self, rows: np.ndarray) -> None:
        if (rows.dtype, rows.shape[1:]) != (self._dtype, self._row_shape):
            raise ValueError(
                f"{self.file.name} has rows of {self._dtype}{self._row_shape}, "
                f"not {rows.dtype}{rows.shape[1:]}"
            )
        data = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
        self.file.write(data)
        self._digest.update(data)
        self._rows += len(rows)

    def entry(self) -> dict[str, Any]:
        shape = [self._rows, *self._row_shape]
        return {"dtype": self._dtype.str, "shape": shape, "sha256": self._digest.hexdigest()}

    def finish(self) -> None:
        # NumPy pads the header so that the first axis can grow without moving the data.
        self.file.seek(0)
        self._write_header()
        self.file.flush()
        os.fsync(self.file.fileno())

    def _write_header(self) -> None:
        shape = (self._rows, *self._row_shape)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self.file, header)


class Writer:
    """What a preparer fills: arrays, in chunks of any size, and the facts that go with them."""

    def __init__(self, folder: Path) -> None:
        self.info: dict[str, Any] = {}
        self.unofficial_reason: str | None = None
        self._folder = folder
        self._arrays: dict[str, _GrowingArray] = {}

    def append(self, name: str, rows: np.ndarray) -> None:
        """Extends the array `name` along its first axis. The first call fixes its type."""
        if name not in self._arrays:
            self._arrays[name] = _GrowingArray(self._folder / f"{name}.npy", rows)
        self._arrays[name].append(rows)

    @property
    def content_hash(self) -> str:
        return store.content_hash(self._entries())

    def _entries(self) -> dict[str, dict[str, Any]]:
        return {name: array.entry() for name, array in self._arrays.items()}

    def _finish(self, dataset: str, origin: dict[str, Any]) -> None:
        for array in self._arrays.values():
            array.finish()
        manifest = {
            "format_version": store.FORMAT_VERSION,
            "dataset": dataset,
            "unofficial_reason": self.unofficial_reason,
            "info": self.info,
            "origin": origin,
            "arrays": self._entries(),
        }
        with (self._folder / store.MANIFEST).open("w", encoding="utf-8") as file:
            file.write(json.dumps(manifest, indent=1) + "\n")
            file.flush()
            os.fsync(file.fileno())

    def _close(self) -> None:
        for array in self._arrays.values():
            # On a full disk, closing fails as the write did, and would hide that first error.
            with contextlib.suppress(OSError):
                array.file.close()


def _sibling(folder: Path, role: str) -> Path:
    return folder.with_name(f".{folder.name}.{role}")


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Holds the right to write `folder`, and first clears up after a process that was killed."""
    import filelock

    lock = filelock.FileLock(_sibling(folder, "lock"))
    with write_errors(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            _log.info("Waiting for another process that is preparing %s", folder)
            lock.acquire()
    try:
        with write_errors(folder):
            _tidy(folder)
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def writing(folder: Path, dataset: str, origin: dict[str, Any]) -> Iterator[Writer]:
    """Replaces `folder` if the block succeeds, and changes nothing otherwise. Needs `exclusive`."""
    partial = _sibling(folder, "partial")
    writer = Writer(partial)
    with write_errors(folder):
        try:
            partial.mkdir()
            yield writer
            writer._finish(dataset, origin)
            if folder.exists():
                folder.rename(_sibling(folder, "replaced"))
            partial.rename(folder)
        finally:
            writer._close()
            _tidy(folder)


def complete_copy(folder: Path) -> Path | None:
    """`folder`, or its earlier self if a replacement was killed between the two renames."""
    return next((path for path in (folder, _sibling(folder, "replaced")) if path.is_dir()), None)


def _tidy(folder: Path) -> None:
    replaced = _sibling(folder, "replaced")
    if replaced.exists() and not folder.exists():
        replaced.rename(folder)
    if replaced.is_symlink():
        replaced.unlink()
    # On NFS, files that a running job still maps cannot be removed yet.
    shutil.rmtree(replaced, ignore_errors=True)
    shutil.rmtree(_sibling(folder, "partial"), ignore_errors=True)


@contextlib.contextmanager
def write_errors(folder: Path) -> Iterator[None]:
    """A full disk or a missing permission is for the user to mend: it needs no traceback."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error}. Check the permissions and the free space, or choose "
            "another place with --data_dir or, for the cache, ALGOEFF_CACHE_DIR."
        ) from None
