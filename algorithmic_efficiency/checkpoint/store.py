"""Checkpoints on disk.

checkpoint_<step>/ has a zip file for each rank and manifest.json, which names them and is written
last: without it the folder does not count. A zip file holds state.json, the tree of codec.py, and
the bytes of each array under their digest. Bytes that rank 0 has too are only in rank 0's file.
"""

import contextlib
import json
import logging
import re
import secrets
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.checkpoint import codec, survey
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import files, json_files

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_TREE = "state.json"
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError)

_log = logging.getLogger(__name__)


class Checkpoints:
    """Every rank makes the same calls."""

    def __init__(self, trial_folder: Path, backend: Backend, *, keep_all: bool = True) -> None:
        self._trial_folder, self._backend, self._keep_all = trial_folder, backend, keep_all
        self._rank = backend.topology.rank
        self._warned: set[str] = set()
        self._start: tuple[survey.Outline, str] | None = None

    def note_start(self, state: dict[str, Any], own_package: str) -> None:
        """Takes the state that a later launch restores over, and reports what cannot be saved."""
        try:
            self._start = survey.outline(state, self._backend), own_package
            self._survey(state)
        except Exception as error:
            self._warn_once(f"Could not save a checkpoint: {type(error).__name__}: {error}")

    def _survey(self, state: dict[str, Any]) -> survey.Survey:
        initial, own_package = self._start or (survey.outline(state, self._backend), "")
        found = survey.Survey(state, initial, self._backend, own_package)
        for path in found.reset:
            self._warn_once(f"Checkpoints cannot hold {path}: a resumed trial starts it afresh.")
        return found

    def save(self, step: int, state: dict[str, Any]) -> bool:
        """Says whether it worked. A failure is a warning, and leaves earlier checkpoints whole."""
        folder = self._trial_folder / f"checkpoint_{step}"
        # A step can be saved twice, and the first files have to last until the second are whole.
        name = f"rank_{self._rank}.{secrets.token_hex(4)}.zip"
        encoder, tree, problem = codec.Encoder(self._backend), {}, None
        try:
            found = self._survey(state)
            if found.unrestorable:
                # Written, it would stand in the way of the earlier ones, which do work.
                problem = (
                    f"{found.unrestorable[0]} could not be restored. While it is there, a resumed "
                    "trial goes back to before it. Create that object in init_optimizer_state."
                )
            else:
                encoder = codec.Encoder(self._backend, found.replacements)
                tree = {key: encoder.encode(value, key) for key, value in state.items()}
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        on_first_rank = self._backend.on_first_rank(lambda: set(encoder.blobs))
        if problem is None:
            try:
                folder.mkdir(exist_ok=True)
                with files.replacing(folder / name) as file, zipfile.ZipFile(file, "w") as archive:
                    archive.writestr(_TREE, json.dumps(tree))
                    for digest, content in encoder.blobs.items():
                        if self._rank == 0 or digest not in on_first_rank:
                            archive.writestr(digest, content.data)
            except OSError as error:
                problem = str(error)
        outcomes = self._backend.gather((name, problem))
        problem = self._backend.on_first_rank(lambda: self._commit(folder, outcomes))
        if problem:
            self._warn_once(f"Could not save a checkpoint: {problem}")
        return problem is None

    def _commit(self, folder: Path, outcomes: list[tuple[str, str | None]]) -> str | None:
        names = [name for name, _ in outcomes]
        problem = next((problem for _, problem in outcomes if problem), None)
        try:
            if problem is None:
                manifest = {"format_version": FORMAT_VERSION, "files": names}
                json_files.write(folder / _MANIFEST, manifest)
        except OSError as error:
            problem = str(error)
        with contextlib.suppress(OSError):
            for path in list(folder.iterdir()):
                if path.name != _MANIFEST and (path.name in names) == bool(problem):
                    path.unlink()
            # Only goes if it is empty.
            folder.rmdir()
        for other in self._folders() if problem is None else ():
            if other != folder and not (self._keep_all and (other / _MANIFEST).exists()):
                shutil.rmtree(other, ignore_errors=True)
        return problem

    def restore(self, template: dict[str, Any], own_package: str) -> dict[str, Any] | None:
        """Loads the newest checkpoint that is whole over `template`. None if there is none."""
        folders = self._backend.on_first_rank(
            lambda: [folder for folder in self._folders() if (folder / _MANIFEST).exists()]
        )
        for folder in folders:
            with contextlib.ExitStack() as stack:
                problem = None
                try:
                    archives = self._open(folder, stack)
                    tree = json.loads(archives[0].read(_TREE))
                except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
                    problem = f"{type(error).__name__}: {error}"
                if problem := next(filter(None, self._backend.gather(problem)), None):
                    self._warn_once(f"{folder} is damaged ({problem}). Trying the one before.")
                    continue
                return self._decode(folder, archives, tree, template, own_package)
        if folders:
            raise InputError(
                f"Every checkpoint in {self._trial_folder} is damaged. Restore one, or delete the "
                "checkpoint_* folders to run the trial from its start."
            )
        return None

    def _open(self, folder: Path, stack: contextlib.ExitStack) -> list[zipfile.ZipFile]:
        """This rank's file and rank 0's. Checked first, since decoding changes the template."""
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer release. Upgrade to resume it.")
        names = dict.fromkeys([manifest["files"][self._rank], manifest["files"][0]])
        archives = [stack.enter_context(zipfile.ZipFile(folder / Path(n).name)) for n in names]
        if member := archives[0].testzip():
            raise ValueError(f"wrong checksum of {member}")
        return archives

    def _decode(
        self,
        folder: Path,
        archives: list[zipfile.ZipFile],
        tree: dict[str, Any],
        template: dict[str, Any],
        own_package: str,
    ) -> dict[str, Any]:
        own = set(archives[0].namelist())
        decoder = codec.Decoder(
            self._backend, lambda name: archives[0 if name in own else -1].read(name), own_package
        )
        try:
            return {key: decoder.decode(node, template.get(key), key) for key, node in tree.items()}
        except codec.UnrestorableError as error:
            raise InputError(
                f"Cannot resume from {folder}: it has {error}, which a checkpoint cannot make. "
                "Create that object in init_optimizer_state, where it can be filled."
            ) from None

    def _folders(self) -> list[Path]:
        """Newest first."""
        found = self._trial_folder.glob("checkpoint_*")
        numbered = [path for path in found if re.fullmatch(r"checkpoint_[0-9]+", path.name)]
        return sorted(numbered, key=lambda path: -int(path.name.partition("_")[2]))

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _log.warning("%s", message)
