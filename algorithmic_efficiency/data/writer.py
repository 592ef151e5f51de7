"""Writes prepared data so that its folder is either complete or absent.

The arrays are written in a hidden folder beside the destination, which is renamed once the manifest
is on disk. A failed attempt is deleted, unless it reached `parts.convert_parts`. In that case the
next attempt keeps its rows and continues.
"""

import contextlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.data import store
from algorithmic_efficiency.data.growing_array import GrowingArray
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import files, json_files

_log = logging.getLogger(__name__)

# Folders in the scratch folder whose names end in this are deleted before the next attempt.
UNFINISHED = ".unfinished"
_JOURNAL = "journal"


class Writer:
    """Receives a dataset's arrays from a recipe, in chunks of any size.

    The harness creates it, and passes it to `Bundled.make` or `Source.convert`.

    Args:
        folder: Where the arrays are written.
        scratch: A folder on the same disk for the recipe's temporary files. It is deleted at the
            end, but at the start it may hold what an interrupted attempt left.

    Attributes:
        info: Facts to keep with the data, as JSON values. They come back as `Prepared.info`.
        unofficial_reason: Set it to say how the data differs from the benchmark's.

    Example:
        >>> with writing(Path("toy"), "toy", origin={}) as output:
        ...     for sentence in ([4, 8], [15, 16, 23]):
        ...         output.append("train/tokens", np.array(sentence))
        ...         output.append_offsets("train/offsets", np.array([len(sentence)]))
        >>> data = store.Prepared(Path("toy"))
        >>> data.array("train/tokens").tolist(), data.array("train/offsets").tolist()
        ([4, 8, 15, 16, 23], [0, 2, 5])
    """

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.info: dict[str, Any] = {}
        self.unofficial_reason: str | None = None
        self.scratch = scratch
        self.journal = scratch / _JOURNAL
        self._folder = folder
        self._arrays: dict[str, GrowingArray] = {}

    def append(self, name: str, rows: np.ndarray) -> None:
        """Appends `rows` to the array `name`. The first call fixes its dtype and row shape."""
        if name not in self._arrays:
            self._arrays[name] = self._open(name, rows.dtype, rows.shape[1:])
        self._arrays[name].append(rows)

    def append_offsets(self, name: str, lengths: np.ndarray) -> None:
        """Appends to `name` where each example ends, for examples of varying length.

        The array starts with 0, so example i lies between its entries i and i + 1.
        """
        if name not in self._arrays:
            self.append(name, np.zeros(1, np.int64))
        self.append(name, self.read(name)[-1] + np.cumsum(lengths, dtype=np.int64))

    def keep_if_interrupted(self) -> None:
        """Makes any later failure keep the rows and the scratch folder for the next attempt."""
        self.journal.touch()

    def rows(self, name: str) -> int:
        """Returns how many rows the array `name` has so far."""
        return self._arrays[name].rows if name in self._arrays else 0

    def read(self, name: str) -> np.ndarray:
        """Returns the rows so far, memory-mapped."""
        return self._arrays[name].read()

    def require_space(self, needed_bytes: int) -> None:
        """Raises InputError unless that much more fits on disk, less an earlier attempt's rows."""
        paths = [*self._folder.rglob("*.npy"), *self.scratch.glob("*/*.rows")]
        written = sum(array.nbytes for array in self._arrays.values())
        left_over = max(sum(path.stat().st_size for path in paths) - written, 0)
        require_space(self._folder.parent, needed_bytes - left_over)

    @property
    def content_hash(self) -> str:
        return store.content_hash(self._entries())

    def marks(self) -> dict[str, store.ArrayEntry]:
        """Returns the present state of the arrays, to pass to `since`."""
        return self._entries()

    def since(self, marks: dict[str, store.ArrayEntry]) -> dict[str, Any]:
        """Returns a record of the rows added after `marks`, which a later attempt can `adopt`."""
        for array in self._arrays.values():
            array.file.flush()
        return {
            name: {"before": marks.get(name), "after": entry}
            for name, entry in self._entries().items()
            if entry != marks.get(name)
        }

    def adopt(self, added: dict[str, Any]) -> bool:
        """Keeps the rows of an earlier attempt that `added` records, and returns whether it could.

        They must come directly after the present rows, and be intact on disk.
        """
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

    def _entries(self) -> dict[str, store.ArrayEntry]:
        return {name: array.entry() for name, array in self._arrays.items()}

    def _finish(self, dataset: str, origin: dict[str, Any]) -> None:
        for array in self._arrays.values():
            array.finish()
        # An attempt with another source may have had other arrays.
        for path in {*self._folder.rglob("*.npy")} - {a.path for a in self._arrays.values()}:
            path.unlink()
        manifest: store.Manifest = {
            "format_version": store.FORMAT_VERSION,
            "dataset": dataset,
            "unofficial_reason": self.unofficial_reason,
            "info": self.info,
            "origin": origin,
            "arrays": self._entries(),
        }
        json_files.write(self._folder / store.MANIFEST, manifest)

    def _close(self) -> None:
        for array in self._arrays.values():
            # On a full disk, closing fails as the write did, and would hide that first error.
            with contextlib.suppress(OSError):
                array.file.close()


def require_space(folder: Path, needed_bytes: int) -> None:
    """Raises InputError unless the disk of `folder` has that much free space."""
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
    """Locks `folder` against other writers, and cleans up after any that was killed."""
    lock = _sibling(folder, "lock")
    with contextlib.ExitStack() as held:
        with write_errors(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(files.locked(lock, wait_s=1))
            except files.LockHeldError:
                _log.info("Waiting for another process that is preparing %s", folder)
                held.enter_context(files.locked(lock, wait_s=None))
            _tidy(folder)
        yield


@contextlib.contextmanager
def writing(folder: Path, dataset: str, origin: dict[str, Any]) -> Iterator[Writer]:
    """Yields a Writer, whose arrays replace `folder` only if the block succeeds.

    Hold `exclusive(folder)` if another process may write there. `dataset` and `origin` go into the
    manifest.
    """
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
    """Returns `folder`, or the old copy if a process was killed while replacing it, or None."""
    return next((path for path in (folder, _sibling(folder, "replaced")) if path.is_dir()), None)


def _tidy(folder: Path) -> None:
    """Undoes a half-finished replacement, and deletes what the next attempt cannot use."""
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
    """Turns an OSError, such as a full disk or a missing permission, into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error}. Check the permissions and the free space, or choose "
            "another place with --data_dir or, for the cache, ALGOEFF_CACHE_DIR."
        ) from None
