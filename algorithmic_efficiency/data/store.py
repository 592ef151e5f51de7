"""The format of prepared data: .npy arrays that are memory-mapped, and a manifest that lists them.

manifest.json holds `format_version`, `dataset`, `unofficial_reason` (null for the benchmark's own
data), `info` (the dataset's own facts) and `arrays`: name -> dtype, shape and the SHA-256 of the
array's bytes. The array `train/labels` is the file train/labels.npy.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.errors import InputError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SPLITS = ("train", "validation", "test")


class Prepared:
    """A folder of prepared data, open for reading."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was prepared by a newer release. Upgrade to read it.")
        self.dataset: str = manifest["dataset"]
        self.unofficial_reason: str | None = manifest["unofficial_reason"]
        self.info: dict[str, Any] = manifest["info"]
        self._arrays: dict[str, dict[str, Any]] = manifest["arrays"]

    @property
    def content_hash(self) -> str:
        """Identifies the arrays, wherever and whenever they were prepared."""
        return hashlib.sha256(json.dumps(self._arrays, sort_keys=True).encode()).hexdigest()

    def array(self, name: str) -> np.ndarray:
        # A plain view: indexing a numpy.memmap is slower.
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r", allow_pickle=False))
