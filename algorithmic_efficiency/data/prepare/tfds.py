"""Reading the folders of TensorFlow Datasets (TFDS), which the official set-up leaves.

The library runs in a process of its own (tfds_worker.py), so a run that converts such a folder
imports neither it nor the frameworks that it looks for.
"""

import hashlib
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from algorithmic_efficiency.data import store
from algorithmic_efficiency.data.progress import Progress
from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.io.terminal import plain

_INFO = "dataset_info.json"


class Column(NamedTuple):
    """One feature of many records: all its values end to end, and how many each record has."""

    values: np.ndarray
    lengths: np.ndarray


def stored_order(split: str, keys: np.ndarray) -> np.ndarray:
    """`keys` in the order that TFDS gives their records: by the MD5 of the split's name and key."""

    def digest(key: int) -> bytes:
        return hashlib.md5(f"{split}{key}".encode(), usedforsecurity=False).digest()

    return np.array(sorted(keys.tolist(), key=digest), np.int64)


def find(path: Path, official_dir: str, name: str, version: str) -> Path | None:
    """The version folder, given any folder on the way down `$DATA/official_dir/name/version`."""
    way = (official_dir, name, version)
    for depth in range(len(way), -1, -1):
        folder = path.joinpath(*way[depth:])
        if (folder / _INFO).is_file() and read_json(folder / _INFO).get("name") == name:
            return folder
    return None


def files(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")
    )


def read_json(path: Path) -> dict[str, Any]:
    try:
        return store.read_json_object(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Get a fresh copy.") from None


def chunks(
    folder: Path, splits: Sequence[str], features: Sequence[str]
) -> Iterator[tuple[str, dict[str, Column]]]:
    """Each split's records in stored order, some thousands at a time.

    Images come decoded, and text as UTF-8.
    """
    purpose = f"Reading the TensorFlow Datasets folder {folder}"
    require_extra("tfds", purpose, "tensorflow_datasets", "PIL")
    for path in folder.glob("*.json"):
        if not path.name.startswith("."):
            # TFDS would parse them with no limit on size or depth.
            read_json(path)
    worker = Path(__file__).with_name("tfds_worker.py")
    command = [sys.executable, "-P", worker, folder.resolve(), ",".join(splits), ",".join(features)]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
        ) as process,
    ):

        def receive() -> Any:
            assert process.stdout is not None
            try:
                kind, content = pickle.load(process.stdout)
            except (EOFError, pickle.UnpicklingError):
                status = process.wait()
                log.seek(0)
                last_words = log.read()[-4000:].decode(errors="replace")
                raise RuntimeError(f"{purpose} ended with status {status}:\n{last_words}") from None
            if kind == "error":
                raise InputError(f"{folder} is damaged: {plain(content)}. Get a fresh copy.")
            return content

        try:
            with Progress(f"Reading {folder.parent.name}", receive(), "records") as progress:
                for split, columns in iter(receive, None):
                    yield split, {name: Column(*column) for name, column in columns.items()}
                    progress.advance(len(columns[features[0]][1]))
        finally:
            process.kill()


def read(
    folder: Path, splits: Sequence[str], features: Sequence[str]
) -> dict[str, dict[str, Column]]:
    """Split -> feature -> column, for a dataset that fits in memory."""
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
