"""The files of one checkpoint.

checkpoint_<step>/ has a zip file for each rank and manifest.json, which names them and is written
last: without it the folder does not count. A zip file holds state.json, the tree of codec.py, and
the bytes of each array under their digest. Bytes that rank 0 has too are only in rank 0's file.

Format 2 adds state_dict.json, a further tree that names a PyTorch model's evaluated weights, the
places of tensors that share memory, and the attributes that a `state_dict` leaves out.
Format 3 adds the `layout` of a sharded array to its facts. See the backends' layouts.py.
"""

import contextlib
import dataclasses
import functools
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from algorithmic_efficiency.checkpoint import codec
from algorithmic_efficiency.checkpoint.walk import Node
from algorithmic_efficiency.io import json_files, text

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
STATE = "state.json"
STATE_DICT = "state_dict.json"
# What reading a damaged checkpoint may raise.
DAMAGE = (
    *(OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, json_files.MalformedJsonError, text.MissingFileError),
)


class NotPlainError(Exception):
    """The node holds an object that can only be restored with the submission's code."""


@dataclasses.dataclass(frozen=True)
class Manifest:
    format_version: int
    # The name of each rank's zip file.
    files: list[str]


def folder_of(trial_folder: Path, step: int) -> Path:
    return trial_folder / f"checkpoint_{step}"


def all_folders(trial_folder: Path) -> dict[int, Path]:
    """Returns the checkpoint folders by step, newest first, including unfinished ones."""
    found = {
        int(match[1]): path
        for path in trial_folder.glob("checkpoint_*")
        if (match := re.fullmatch(r"checkpoint_([0-9]+)", path.name))
    }
    return dict(sorted(found.items(), reverse=True))


def finished_folders(trial_folder: Path) -> dict[int, Path]:
    """Returns the folders that have a manifest by step, newest first."""
    return {s: path for s, path in all_folders(trial_folder).items() if (path / MANIFEST).exists()}


def last_evaluated_step(progress: Mapping[str, Any]) -> int | None:
    results = progress.get("eval_results")
    return results[-1][0] if results else None


def is_evaluated(progress: Mapping[str, Any]) -> bool:
    """Returns whether the weights that are saved with `progress` are those of an evaluation."""
    step = last_evaluated_step(progress)
    return (
        step is not None and step == progress["global_step"] and not progress["evaluation_pending"]
    )


def has_evaluated_weights(folder: Path) -> bool:
    """Returns whether the checkpoint can be read, and was saved right after an evaluation."""
    try:
        with Archive(folder) as archive:
            return is_evaluated(archive.progress())
    except DAMAGE:
        return False


class Archive:
    """One rank's part of a checkpoint, open for reading. Raises one of `DAMAGE` if damaged."""

    def __init__(self, folder: Path, rank: int = 0) -> None:
        manifest = json_files.read(folder / MANIFEST, Manifest, newest_version=FORMAT_VERSION)
        self.num_ranks = len(manifest.files)
        file_names = dict.fromkeys([manifest.files[rank], manifest.files[0]])
        with contextlib.ExitStack() as stack:
            self._zips = [
                stack.enter_context(zipfile.ZipFile(folder / Path(name).name))
                for name in file_names
            ]
            self._members = set(self._zips[0].namelist())
            self.state: dict[str, Any] = json.loads(self._zips[0].read(STATE))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def verify(self) -> None:
        """Reads all of this rank's file, and raises ValueError if a checksum is wrong."""
        if member := self._zips[0].testzip():
            raise ValueError(f"wrong checksum of {member}")

    def read_blob(self, digest: str) -> bytes:
        return self._zips[0 if digest in self._members else -1].read(digest)

    @functools.cached_property
    def state_dict(self) -> Node | None:
        """The tree of a PyTorch model's evaluated weights by name, if the checkpoint has one."""
        return json.loads(self.read_blob(STATE_DICT)) if STATE_DICT in self._members else None

    def progress(self) -> dict[str, Any]:
        return self.read_plain(self.state.get("progress"), lambda node: node) or {}

    def read_plain(self, node: Any, load_array: Callable[[Node], Any]) -> Any:
        """Returns a node that consists of dicts, lists, tuples and data. Needs no template."""
        if not isinstance(node, dict):
            return node
        if "ref" in node:
            node = self._nodes_by_id[node["ref"]]
        if "array" in node:
            return load_array(node)
        if node.keys() & {"numpy", "bytes", "value"}:
            return codec.decode_data(node, self.read_blob)
        name = node.get("kept") or node["type"]
        if name not in (
            "builtins:dict",
            "collections:OrderedDict",
            "builtins:list",
            "builtins:tuple",
        ):
            raise NotPlainError(name)
        items = {
            self.read_plain(key, load_array): self.read_plain(value, load_array)
            for key, value in node["items"]
        }
        if name == "builtins:list":
            return list(items.values())
        return tuple(items.values()) if name == "builtins:tuple" else items

    @functools.cached_property
    def _nodes_by_id(self) -> dict[int, Node]:
        found, pending = {}, [*self.state.values(), self.state_dict]
        while pending:
            if isinstance(node := pending.pop(), dict):
                if node.get("id") is not None:
                    found[node["id"]] = node
                pending.extend(part for item in node.get("items", ()) for part in item)
        return found
