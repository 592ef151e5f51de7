"""Saves a trial's checkpoints, deletes those that are no longer wanted, and restores the newest."""

import contextlib
import dataclasses
import json
import logging
import secrets
import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.checkpoint import archive, codec, restorability
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import files, json_files

_log = logging.getLogger(__name__)


class Checkpoints:
    """The checkpoints of one trial. Every rank must make the same calls.

    Unless `keep_all`, only the newest one and the newest one with evaluated weights are kept.
    """

    def __init__(self, trial_folder: Path, backend: Backend, *, keep_all: bool = True) -> None:
        self._trial_folder, self._backend, self._keep_all = trial_folder, backend, keep_all
        self._rank = backend.topology.rank
        self._warned: set[str] = set()
        self._initial: restorability.Outline | None = None
        self._submission_package = ""

    def note_start(self, state: dict[str, Any], submission_package: str) -> None:
        """Records the shape of the initial state, and warns about what cannot be saved."""
        try:
            self._initial = restorability.outline(state, self._backend)
            self._submission_package = submission_package
            self._encode(state)
        except Exception as error:
            self._warn_once(f"Could not save a checkpoint: {type(error).__name__}: {error}")

    def _encode(self, state: dict[str, Any]) -> restorability.Encoded:
        initial = self._initial or restorability.outline(state, self._backend)
        encoded = restorability.encode_and_check(
            state, initial, self._backend, self._submission_package
        )
        for warning in encoded.warnings:
            self._warn_once(warning)
        return encoded

    def save(self, step: int, state: dict[str, Any]) -> bool:
        """Saves `state`, and returns whether that worked.

        A failure is logged as a warning, and leaves the earlier checkpoints as they are.
        """
        folder = archive.folder_of(self._trial_folder, step)
        # A step can be saved twice, and the first files must last until the second are complete.
        name = f"rank_{self._rank}.{secrets.token_hex(4)}.zip"
        is_evaluated = archive.is_evaluated(state.get("progress", {}))
        trees: dict[str, Any] = {}
        blobs: dict[str, np.ndarray] = {}
        problem = None
        try:
            encoded = self._encode(state)
            if encoded.unrestorable:
                # If it were written, resuming would try it instead of an earlier one that works.
                problem = (
                    f"{encoded.unrestorable[0]} could not be restored. While it is in the state, a "
                    "resumed trial goes back to an earlier checkpoint. Create that object in "
                    "init_optimizer_state."
                )
            else:
                trees[archive.STATE] = encoded.tree
                if is_evaluated and (state_dict := self._state_dict(state["params"])) is not None:
                    trees[archive.STATE_DICT] = encoded.encoder.encode(state_dict)
                blobs = encoded.encoder.dump_arrays()
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        in_first_file = self._backend.on_first_rank(lambda: set(blobs))
        if self._rank > 0:
            blobs = {digest: blob for digest, blob in blobs.items() if digest not in in_first_file}
        problem = problem or _write_zip(folder / name, trees, blobs)
        outcomes = self._backend.gather((name, problem))
        problem = self._backend.on_first_rank(lambda: _commit(folder, outcomes))
        if problem:
            self._warn_once(f"Could not save a checkpoint: {problem}")
        else:
            self._backend.on_first_rank(lambda: self._delete_others(step, is_evaluated))
        return problem is None

    def _state_dict(self, params: Any) -> dict[str, Any] | None:
        # This runs the model's own hooks, and resuming does not need it.
        try:
            return self._backend.state_dict(params)
        except Exception as error:
            self._warn_once(f"Checkpoints lack the weights' names: state_dict raised {error!r}.")
            return None

    def _delete_others(self, step: int, is_evaluated: bool) -> None:
        finished = archive.finished_folders(self._trial_folder)
        kept = set(finished) if self._keep_all else {step}
        if not (self._keep_all or is_evaluated):
            earlier = (other for other in finished if other < step)
            kept.add(next((s for s in earlier if archive.has_evaluated_weights(finished[s])), step))
        for other, folder in archive.all_folders(self._trial_folder).items():
            if other not in kept:
                shutil.rmtree(folder, ignore_errors=True)

    def restore(self, template: dict[str, Any], submission_package: str) -> dict[str, Any] | None:
        """Restores the newest undamaged checkpoint over `template`. Returns None if none exists."""
        folders = self._backend.on_first_rank(lambda: archive.finished_folders(self._trial_folder))
        for folder in folders.values():
            with contextlib.ExitStack() as stack:
                problem = None
                try:
                    opened = stack.enter_context(archive.Archive(folder, self._rank))
                    # Before decoding, which changes the template.
                    opened.verify()
                except archive.DAMAGE as error:
                    problem = f"{type(error).__name__}: {error}"
                if problem := next(filter(None, self._backend.gather(problem)), None):
                    self._warn_once(f"{folder} is damaged ({problem}). Trying the one before.")
                    continue
                decoder = codec.Decoder(self._backend, opened.read_blob, submission_package)
                try:
                    nodes = opened.state.items()
                    return {key: decoder.visit(node, template.get(key), key) for key, node in nodes}
                except codec.UnrestorableError as error:
                    raise InputError(
                        f"Cannot resume from {folder}: it has {error}, which cannot be created "
                        "from a checkpoint. Create that object in init_optimizer_state."
                    ) from None
        if folders:
            raise InputError(
                f"Every checkpoint in {self._trial_folder} is damaged. Restore one, or delete the "
                "checkpoint_* folders to run the trial from its start."
            )
        return None

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _log.warning("%s", message)


def _write_zip(path: Path, trees: dict[str, Any], blobs: dict[str, np.ndarray]) -> str | None:
    """Writes one rank's file, and returns what went wrong, if anything."""
    try:
        path.parent.mkdir(exist_ok=True)
        with files.replacing(path) as file, zipfile.ZipFile(file, "w") as zip_file:
            for name, tree in trees.items():
                zip_file.writestr(name, json.dumps(tree))
            for digest, content in blobs.items():
                zip_file.writestr(digest, content.data)
    except OSError as error:
        return str(error)
    return None


def _commit(folder: Path, outcomes: list[tuple[str, str | None]]) -> str | None:
    """Writes the manifest if every rank wrote its file, and otherwise returns the first problem."""
    new_files = [name for name, _ in outcomes]
    problem = next((problem for _, problem in outcomes if problem), None)
    try:
        if problem is None:
            manifest = archive.Manifest(archive.FORMAT_VERSION, new_files)
            json_files.write(folder / archive.MANIFEST, dataclasses.asdict(manifest))
    except OSError as error:
        problem = str(error)
    with contextlib.suppress(OSError):
        for path in list(folder.iterdir()):
            is_unwanted = path.name in new_files if problem else path.name not in new_files
            if is_unwanted and path.name != archive.MANIFEST:
                path.unlink()
        # This fails unless the folder is empty.
        folder.rmdir()
    return problem
