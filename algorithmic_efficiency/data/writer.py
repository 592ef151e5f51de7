"""Writing prepared data so that a folder is either complete or absent.

Arrays grow in a hidden sibling of the destination, which is renamed once the manifest is on disk.
An attempt that fails is cleared away, unless it got as far as `parts.convert_parts`: then the next
one takes over its rows.
"""

import contextlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.data import store
from algorithmic_efficiency.data.growing_array import GrowingArray
from algorithmic_efficiency.errors import InputError

_log = logging.getLogger(__name__)

# Ends the names of what is cleared from the scratch folder before the next attempt.
UNFINISHED = ".unfinished"
_JOURNAL = "journal"


class Writer:
    """What a preparer fills: arrays, in chunks of any size, and the facts that go with them."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.info: dict[str, Any] = {}
        self.unofficial_reason: str | None = None
        # A folder for a preparer's own files, on the same disk. It is removed at the end, but may
        # hold what an interrupted attempt left.
        self.scratch = scratch
        self.journal = scratch / _JOURNAL
        self._folder = folder
        self._arrays: dict[str, GrowingArray] = {}

    def append(self, name: str, rows: np.ndarray) -> None:
        """Extends the array `name` along its first axis. The first call fixes its type."""
        if name not in self._arrays:
            self._arrays[name] = self._open(name, rows.dtype, rows.shape[1:])
        self._arrays[name].append(rows)

    def append_offsets(self, name: str, lengths: np.ndarray) -> None:
        """For examples of varying length: extends `name`, which is 0 and then their running sum."""
        if name not in self._arrays:
            self.append(name, np.zeros(1, np.int64))
        self.append(name, self.read(name)[-1] + np.cumsum(lengths, dtype=np.int64))

    def keep_if_interrupted(self) -> None:
        """From now on a failure leaves the rows and the scratch folder for the next attempt."""
        self.journal.touch()

    def rows(self, name: str) -> int:
        return self._arrays[name].rows if name in self._arrays else 0

    def read(self, name: str) -> np.ndarray:
        """The rows so far, memory-mapped."""
        return self._arrays[name].read()

    def require_space(self, needed_bytes: int) -> None:
        """Refuses unless that much more fits. What an earlier attempt left counts as done."""
        files = [*self._folder.rglob("*.npy"), *self.scratch.glob("*/*.rows")]
        written = sum(array.nbytes for array in self._arrays.values())
        left_over = max(sum(path.stat().st_size for path in files) - written, 0)
        require_space(self._folder.parent, needed_bytes - left_over)

    @property
    def content_hash(self) -> str:
        return store.content_hash(self._entries())

    def marks(self) -> dict[str, dict[str, Any]]:
        """For `since`."""
        return self._entries()

    def since(self, marks: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """Describes the rows that were added after `marks`, for a later attempt to `adopt`."""
        for array in self._arrays.values():
            array.file.flush()
        return {
            name: {"before": marks.get(name), "after": entry}
            for name, entry in self._entries().items()
            if entry != marks.get(name)
        }

    def adopt(self, added: dict[str, Any]) -> bool:
        """Takes over those rows, if they follow on from the present ones and are intact on disk."""
        present = self._entries()
        if any(present.get(name) != change["before"] for name, change in added.items()):
            return False
        found = []
        with contextlib.ExitStack() as opened:
            for name, change in added.items():
                rows, *row_shape = change["after"]["shape"]
                if not (array := self._arrays.get(name)):
                    array = self._open(name, np.dtype(change["after"]["dtype"]), tuple(row_shape))
                    opened.enter_context(array.file)
                digest = array.digest_of(rows)
                if digest.hexdigest() != change["after"]["sha256"]:
                    return False
                found.append((name, array, rows, digest))
            opened.pop_all()
        for name, array, rows, digest in found:
            array.adopt(rows, digest)
            self._arrays[name] = array
        return True

    def _open(self, name: str, dtype: np.dtype, row_shape: tuple[int, ...]) -> GrowingArray:
        return GrowingArray(self._folder / f"{name}.npy", dtype, row_shape)

    def _entries(self) -> dict[str, dict[str, Any]]:
        return {name: array.entry() for name, array in self._arrays.items()}

    def _finish(self, dataset: str, origin: dict[str, Any]) -> None:
        for array in self._arrays.values():
            array.finish()
        # An attempt with another source may have had other arrays.
        for path in {*self._folder.rglob("*.npy")} - {a.path for a in self._arrays.values()}:
            path.unlink()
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


def require_space(folder: Path, needed_bytes: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed_bytes:
        raise InputError(
            f"{folder} has {free / 1e9:,.1f} GB free, and about {needed_bytes / 1e9:,.1f} GB are "
            "needed. Make room, or choose another place with --data_dir."
        )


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
    writer = Writer(partial, _sibling(folder, "scratch"))
    with write_errors(folder):
        try:
            if writer.journal.exists():
                _log.info("Continuing an interrupted preparation, after checking what it wrote.")
            partial.mkdir(exist_ok=True)
            (partial / store.MANIFEST).unlink(missing_ok=True)
            writer.scratch.mkdir(exist_ok=True)
            yield writer
            writer._finish(dataset, origin)
            if folder.exists():
                folder.rename(_sibling(folder, "replaced"))
            partial.rename(folder)
        finally:
            writer._close()
            _tidy(folder)
            if partial.exists():
                _log.warning(
                    "The finished parts are kept: run the same command again to continue. To give "
                    "up instead, delete %s and %s.",
                    partial,
                    writer.scratch,
                )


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
    partial, scratch = _sibling(folder, "partial"), _sibling(folder, "scratch")
    can_continue = partial.exists() and (scratch / _JOURNAL).exists()
    for path in list(scratch.glob(f"*{UNFINISHED}")) if can_continue else (partial, scratch):
        shutil.rmtree(path, ignore_errors=True)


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
