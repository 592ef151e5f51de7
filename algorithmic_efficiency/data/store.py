"""Reads prepared data: memory-mapped .npy arrays, and a manifest that lists them.

The array `train/labels` is the file train/labels.npy.
"""

import hashlib
import json
import os
import re
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from algorithmic_efficiency.data.progress import ProgressBar
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files, text
from algorithmic_efficiency.io.terminal import plain

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SPLITS = ("train", "validation", "test")
MAX_MANIFEST_MIB = 16

_ARRAY_NAME = re.compile(r"[\w-]+(/[\w-]+)*", re.ASCII)
_HASH_CHUNK_BYTES = 8 << 20


class DamagedError(InputError):
    """Prepared data that differs from its manifest."""

    def __init__(self, folder: Path, fault: str) -> None:
        super().__init__(
            f"The prepared data in {folder} is damaged: {fault}. "
            "Delete that folder, or replace it with `algoeff data prepare --overwrite`."
        )


class ArrayEntry(TypedDict):
    """What the manifest records about one array."""

    dtype: str
    shape: list[int]
    # Of the array's bytes, without the .npy header.
    sha256: str


class Manifest(TypedDict):
    """The content of manifest.json."""

    format_version: int
    dataset: str
    # None for the benchmark's own data.
    unofficial_reason: str | None
    # The dataset's own facts, such as the names of its tasks.
    info: dict[str, Any]
    # What the data was made from.
    origin: dict[str, Any]
    arrays: dict[str, ArrayEntry]


def content_hash(arrays: Mapping[str, ArrayEntry]) -> str:
    """Returns one hash for all the arrays' names, types, shapes and bytes."""
    return hashlib.sha256(json.dumps(arrays, sort_keys=True).encode()).hexdigest()


class Prepared:
    """A folder of prepared data, open for reading.

    All arrays are memory-mapped on opening. So a missing or truncated file is found before training
    starts, and a run keeps its data even if the folder is replaced in the meantime.

    Args:
        folder: The folder with manifest.json, such as `api.prepare_data` returns.

    Example:
        >>> from algorithmic_efficiency.data.writer import writing
        >>> with writing(Path("toy"), "toy", origin={}) as output:
        ...     output.append("train/targets", np.array([3, 1]))
        >>> Prepared(Path("toy")).array("train/targets").tolist()
        [3, 1]
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest = self._read_manifest()
        self.dataset: str = manifest["dataset"]
        self.unofficial_reason: str | None = manifest["unofficial_reason"]
        self.info: dict[str, Any] = manifest["info"]
        self.origin: dict[str, Any] = manifest["origin"]
        self._entries = manifest["arrays"]
        # Each array's open file, and where its rows begin.
        self._files: dict[str, tuple[int, int]] = {}
        self._arrays = {name: self._map(name, entry) for name, entry in self._entries.items()}

    @property
    def content_hash(self) -> str:
        """Returns a hash of the arrays, which is the same wherever they were prepared."""
        return content_hash(self._entries)

    @property
    def names(self) -> list[str]:
        return list(self._arrays)

    def has_split(self, split: str) -> bool:
        return any(name.startswith(f"{split}/") for name in self._arrays)

    def array(self, name: str) -> np.ndarray:
        """Returns the read-only, memory-mapped array with this name."""
        if name not in self._arrays:
            raise DamagedError(self.folder, f"its manifest does not list {name}")
        return self._arrays[name]

    def read_into(self, name: str, start: int, rows: np.ndarray) -> None:
        """Fills the contiguous array `rows` from `array(name)[start:]`, with one read of the file.

        Use it for long runs of rows in data that is larger than memory. The memory map would fetch
        them page by page, and they would count as this process's memory from then on.
        """
        array = self.array(name)
        if (rows.dtype, rows.shape) != (array.dtype, array[start : start + len(rows)].shape):
            raise IndexError(f"{name} has no {rows.dtype}{rows.shape} from row {start}")
        if rows.size:
            self._read(name, start * array.strides[0], rows.view(np.uint8).data.cast("B"))

    def _read(self, name: str, position: int, buffer: memoryview) -> None:
        descriptor, header = self._files[name]
        while buffer:
            if not (count := os.preadv(descriptor, [buffer], header + position)):
                raise DamagedError(self.folder, f"{name}.npy is cut short")
            position, buffer = position + count, buffer[count:]

    def describe(self) -> str:
        """Returns a few lines for the user: the folder, the split sizes and the content hash."""
        lines = [f"{self.dataset} in {self.folder}"]
        if isinstance(examples := self.info.get("examples"), dict):
            counts = (f"{count} {split}" for split, count in examples.items())
            lines.append(f"examples: {', '.join(counts)}")
        lines.append(f"content hash: {self.content_hash}")
        if self.unofficial_reason:
            lines.append(f"unofficial: {self.unofficial_reason}")
        return "\n  ".join(map(plain, lines))

    def verify(self) -> None:
        """Reads every byte, and raises DamagedError unless each array has its recorded hash."""
        changed, buffer = [], memoryview(bytearray(_HASH_CHUNK_BYTES))
        total = sum(array.nbytes for array in self._arrays.values())
        with ProgressBar(f"Verifying {self.dataset}", total, "B") as progress:
            for name, array in self._arrays.items():
                digest = hashlib.sha256()
                for start in range(0, array.nbytes, len(buffer)):
                    chunk = buffer[: array.nbytes - start]
                    self._read(name, start, chunk)
                    digest.update(chunk)
                    progress.advance(len(chunk))
                if digest.hexdigest() != self._entries[name]["sha256"]:
                    changed.append(f"{name}.npy")
        if changed:
            raise DamagedError(self.folder, f"wrong SHA-256 for {', '.join(changed)}")

    def _read_manifest(self) -> Manifest:
        path = self.folder / MANIFEST
        try:
            manifest = json_files.read(
                path, Manifest, limit_mib=MAX_MANIFEST_MIB, newest_version=FORMAT_VERSION
            )
        except text.MissingFileError:
            raise DamagedError(self.folder, f"{MANIFEST} is missing") from None
        except json_files.MalformedJsonError as error:
            problem = f"cannot read {MANIFEST} ({plain(error.problem)})"
            raise DamagedError(self.folder, problem) from None
        if not manifest["arrays"]:
            raise DamagedError(self.folder, f"{MANIFEST} lists no arrays")
        return manifest

    def _map(self, name: str, entry: ArrayEntry) -> np.ndarray:
        # The name becomes a path, which must stay inside the folder.
        if not _ARRAY_NAME.fullmatch(name):
            raise DamagedError(self.folder, f"{MANIFEST} has a malformed entry {name[:80]!r}")
        path = self.folder / f"{name}.npy"
        try:
            mapped = np.lib.format.open_memmap(path, mode="r")
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise DamagedError(self.folder, f"{name}.npy is missing") from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        # NumPy parses the header as Python source, and what that raises is not documented.
        except Exception:
            raise DamagedError(self.folder, f"{name}.npy is cut short or corrupt") from None
        weakref.finalize(self, os.close, descriptor)
        self._files[name] = descriptor, mapped.offset
        if (
            (mapped.dtype.str, list(mapped.shape)) != (entry["dtype"], entry["shape"])
            or not mapped.flags.c_contiguous
            or mapped.offset + mapped.nbytes != path.stat().st_size
        ):
            raise DamagedError(self.folder, f"{name}.npy has the wrong type or size")
        # A plain view: indexing a numpy.memmap is slower.
        return np.asarray(mapped)
