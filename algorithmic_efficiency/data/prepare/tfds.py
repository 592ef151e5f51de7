"""Reading the folders of TensorFlow Datasets (TFDS), which the official set-up leaves.

The library runs in a process of its own (tfds_worker.py), so a run that converts such a folder
imports neither it nor the frameworks that it looks for.
"""

import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from algorithmic_efficiency.data.progress import ProgressBar
from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.io import json_files, text
from algorithmic_efficiency.io.terminal import plain

MAX_JSON_MIB = 16

_INFO = "dataset_info.json"
_REMEDY = "Get a fresh copy."


class Column(NamedTuple):
    """One feature of many records: all its values end to end, and how many each record has."""

    values: np.ndarray
    lengths: np.ndarray


def stored_order(split: str, keys: np.ndarray) -> np.ndarray:
    """Returns `keys` in the order in which TFDS stores records: by the MD5 of split and key."""

    def digest(key: int) -> bytes:
        return hashlib.md5(f"{split}{key}".encode(), usedforsecurity=False).digest()

    return np.array(sorted(keys.tolist(), key=digest), np.int64)


def find(path: Path, official_dir: str, name: str, version: str) -> Path | None:
    """Returns the folder `$DATA/official_dir/name/version`, given it or any of those above it."""
    way = (official_dir, name, version)
    for depth in range(len(way), -1, -1):
        folder = path.joinpath(*way[depth:])
        if (folder / _INFO).is_file() and read_json(folder / _INFO).get("name") == name:
            return folder
    return None


def files(folder: Path) -> list[Path]:
    """Returns the files in `folder` that are not hidden, sorted."""
    return sorted(
        path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")
    )


def read_json(path: Path, schema: Any = dict[str, Any]) -> Any:
    """Returns a dataset's metadata file as `schema`, and raises InputError if it is malformed."""
    content = json_files.read(path, object, limit_mib=MAX_JSON_MIB, remedy=_REMEDY)
    # Protocol buffers write 64-bit integers as strings.
    return json_files.validate(content, schema, path, remedy=_REMEDY, strict=False)


def chunks(
    folder: Path, splits: Sequence[str], features: Sequence[str]
) -> Iterator[tuple[str, dict[str, Column]]]:
    """Yields a split's name and a few thousand of its records at a time, in stored order.

    Images are decoded to pixels, and text comes as UTF-8 bytes.
    """
    purpose = f"Reading the TensorFlow Datasets folder {folder}"
    require_extra("tfds", purpose, "tensorflow_datasets", "PIL")
    for path in folder.glob("*.json"):
        if not path.name.startswith("."):
            # TFDS would parse them with no limit on size or depth.
            read_json(path)
    worker = [sys.executable, "-P", "-m", f"{__package__}.tfds_worker"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            [*worker, str(folder.resolve()), ",".join(splits), ",".join(features)],
            # The worker must import this same copy of the package.
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
        ) as process,
    ):

        def receive() -> Any:
            assert process.stdout is not None
            try:
                kind, content = pickle.load(process.stdout)
            except (EOFError, pickle.UnpicklingError):
                status, output = process.wait(), text.tail(Path(log.name))
                raise RuntimeError(f"{purpose} ended with status {status}:\n{output}") from None
            if kind == "error":
                raise InputError(f"{folder} is damaged: {plain(content)}. Get a fresh copy.")
            return content

        try:
            with ProgressBar(f"Reading {folder.parent.name}", receive(), "records") as progress:
                for split, columns in iter(receive, None):
                    yield split, {name: Column(*column) for name, column in columns.items()}
                    progress.advance(len(columns[features[0]][1]))
        finally:
            process.kill()


def read(
    folder: Path, splits: Sequence[str], features: Sequence[str]
) -> dict[str, dict[str, Column]]:
    """Returns a whole dataset that fits in memory, as `result[split][feature]`."""
    parts: dict[str, list[dict[str, Column]]] = {split: [] for split in splits}
    for split, chunk in chunks(folder, splits, features):
        parts[split].append(chunk)
    return {
        split: {name: _joined(chunk.pop(name) for chunk in parts[split]) for name in features}
        for split in splits
    }


def _joined(columns: Iterable[Column]) -> Column:
    values, lengths = zip(*columns, strict=True)
    return Column(np.concatenate(values), np.concatenate(lengths))
