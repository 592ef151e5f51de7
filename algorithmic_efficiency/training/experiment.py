"""The folder that holds a run's trials, and the guards that keep earlier results safe."""

import contextlib
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.errors import InputError, list_changes
from algorithmic_efficiency.results import summary
from algorithmic_efficiency.results.summary import Summary

_OTHER_NAME = "choose another --experiment_name"


class Experiment:
    """Launches may share the folder, as long as each has trials of its own."""

    def __init__(self, config: RunConfig, trials: Sequence[int]) -> None:
        self.folder = config.workload_folder
        self._config, self._trials = config, trials
        self._is_slice = (config.hparam_start_index, config.hparam_end_index) != (None, None)
        self._locks = contextlib.ExitStack()
        self._claimed = False

    def trial_folder(self, trial: int) -> Path:
        return self.folder / f"trial_{trial}"

    def _existing(self) -> list[int]:
        try:
            names = [path.name for path in self.folder.iterdir()]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise self._unusable(error) from None
        return sorted(int(name[6:]) for name in names if re.fullmatch(r"trial_[1-9][0-9]*", name))

    def _own(self) -> list[int]:
        """The existing trials that this launch would continue or replace."""
        return [trial for trial in self._existing() if trial in self._trials or not self._is_slice]

    def check_is_free(self) -> None:
        if (taken := self._own()) and not (self._config.overwrite or self._config.resume_last_run):
            raise InputError(
                f"{self.folder} already holds results (trial_{taken[0]}). Pass --resume_last_run "
                f"to continue them or --overwrite to delete them, or {_OTHER_NAME}."
            )

    def survey(self, identity: Mapping[str, Any]) -> dict[int, Summary]:
        """The trials that stay. All must be trials of the same thing as this launch's."""
        replaced = self._own() if self._config.overwrite else []
        staying = {}
        for trial in self._existing():
            folder = self.trial_folder(trial)
            if trial in replaced:
                continue
            if earlier := summary.read(folder):
                self._check_same(earlier, identity)
                staying[trial] = earlier
            # summary.json comes first, so a launch that was killed before it left nothing else.
            elif trial in self._trials and (folder.is_file() or any(folder.glob("[!.]*"))):
                raise InputError(
                    f"{folder} has no {summary.FILE_NAME}, so it cannot be resumed here. "
                    f"Pass --overwrite to delete it, or {_OTHER_NAME}."
                )
        return staying

    def _check_same(self, earlier: Summary, identity: Mapping[str, Any]) -> None:
        then, now = dict(earlier.identity), dict(identity)
        if earlier.trial in self._trials and self._config.rng_seed is not None:
            then["--rng_seed"], now["--rng_seed"] = earlier.rng_seed, self._config.rng_seed
        if changes := list_changes(then, now):
            raise InputError(
                f"{self.trial_folder(earlier.trial)} holds a different run:{changes}\n"
                f"Go back to the earlier settings, or {_OTHER_NAME}."
            )

    def claim(self) -> None:
        """Locks this launch's trials, and carries out --overwrite. The first change on disk."""
        if self._claimed:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            for trial in sorted({*self._trials, *(self._own() if self._config.overwrite else ())}):
                self._lock(trial)
            self.check_is_free()
            for trial in self._own() if self._config.overwrite else ():
                shutil.rmtree(self.trial_folder(trial))
        except OSError as error:
            raise self._unusable(error) from None
        self._claimed = True

    def _lock(self, trial: int) -> None:
        # The system drops the lock when its process dies, so none is ever stale.
        lock = filelock.FileLock(self.folder / f".trial_{trial}.lock", timeout=0)
        try:
            self._locks.enter_context(lock)
        except filelock.Timeout:
            raise InputError(
                f"Another launch is running {self.trial_folder(trial)}. "
                f"Wait for it or stop it, or {_OTHER_NAME}."
            ) from None

    def release(self) -> None:
        self._locks.close()

    def _unusable(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot keep results in {self.folder}: {error.strerror or error}. "
            "Choose another --experiment_dir."
        )
