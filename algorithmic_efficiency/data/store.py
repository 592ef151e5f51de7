"""The format of prepared data: .npy arrays that are memory-mapped, and a manifest that lists them.

manifest.json holds `format_version`, `dataset`, `unofficial_reason` (null for the benchmark's own
data), `info` (the dataset's own facts), `origin` (what it was made from) and `arrays`: name ->
dtype, shape and the SHA-256 of the array's bytes. The array `train/labels` is train/labels.npy.
"""

import hashlib
import json
import os
import re
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.data.progress import Progress
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SPLITS = ("train", "validation", "test")
MAX_JSON_BYTES = 16 << 20

_ARRAY_NAME = re.compile(r"[\w-]+(/[\w-]+)*", re.ASCII)
_HASH_CHUNK_BYTES = 8 << 20


class DamagedError(InputError):
    """Prepared data that differs from its manifest."""

    def __init__(self, folder: Path, fault: str) -> None:
        super().__init__(
            f"The prepared data in {folder} is damaged: {fault}. "
            "Delete that folder, or replace it with `algoeff data prepare --overwrite`."
        )


def read_json_object(path: Path) -> dict[str, Any]:
    """Raises OSError or ValueError for anything but a JSON object of a sane size and depth."""
    with path.open("rb") as file:
        text = file.read(MAX_JSON_BYTES + 1)
    if len(text) > MAX_JSON_BYTES:
        raise ValueError(f"larger than the limit of {MAX_JSON_BYTES >> 20} MiB")
    try:
        value = json.loads(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    return value


def content_hash(arrays: dict[str, dict[str, Any]]) -> str:
    return hashlib.sha256(json.dumps(arrays, sort_keys=True).encode()).hexdigest()


class Prepared:
    """A folder of prepared data, open for reading.

    Every array is mapped at once. That finds a missing or truncated file before training starts,
    and a run keeps the data it began with if the folder is replaced meanwhile.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest = self._read_manifest()
        self.dataset: str = manifest["dataset"]
        self.unofficial_reason: str | None = manifest["unofficial_reason"]
        self.info: dict[str, Any] = manifest["info"]
        self.origin: dict[str, Any] = manifest["origin"]
        self._entries: dict[str, dict[str, Any]] = manifest["arrays"]
        # Each array's open file, and where its rows begin.
        self._files: dict[str, tuple[int, int]] = {}
        self._arrays = {name: self._map(name, entry) for name, entry in self._entries.items()}

    @property
    def content_hash(self) -> str:
        """Identifies the arrays, wherever and whenever they were prepared."""
        return content_hash(self._entries)

    @property
    def names(self) -> list[str]:
        return list(self._arrays)

    def array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise DamagedError(self.folder, f"its manifest does not list {name}")
        return self._arrays[name]

    def read_into(self, name: str, start: int, rows: np.ndarray) -> None:
        """Fills the contiguous `rows` with `array(name)[start:]`, in one read of the file.

        For long runs of rows in data larger than memory. A mapping would fetch them page by page,
        and count them as this process's memory from then on.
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
        with Progress(f"Verifying {self.dataset}", total, "B") as progress:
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

    def _read_manifest(self) -> dict[str, Any]:
        try:
            manifest = read_json_object(self.folder / MANIFEST)
        except PermissionError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        except (OSError, ValueError) as error:
            raise DamagedError(self.folder, f"cannot read {MANIFEST} ({error})") from None
        version = manifest.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.folder} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade algorithmic-efficiency to read it."
            )
        match manifest:
            case {
                "format_version": int(),
                "dataset": str(),
                "unofficial_reason": str() | None,
                "info": dict(),
                "origin": dict(),
                "arrays": dict(arrays),
            } if arrays:
                return manifest
        raise DamagedError(self.folder, f"{MANIFEST} lacks a field, or has one of the wrong type")

    def _map(self, name: str, entry: object) -> np.ndarray:
        match entry:
            case {"dtype": str(dtype), "shape": list(shape), "sha256": str()} if (
                _ARRAY_NAME.fullmatch(name)
            ):
                path = self.folder / f"{name}.npy"
            case _:
                raise DamagedError(self.folder, f"{MANIFEST} has a malformed entry {name[:80]!r}")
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
            (mapped.dtype.str, list(mapped.shape)) != (dtype, shape)
            or not mapped.flags.c_contiguous
            or mapped.offset + mapped.nbytes != path.stat().st_size
        ):
            raise DamagedError(self.folder, f"{name}.npy has the wrong type or size")
        # A plain view: indexing a numpy.memmap is slower.
        return np.asarray(mapped)
