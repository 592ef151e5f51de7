"""The folder that holds a run's trials, and the checks that keep earlier results in it safe."""

import contextlib
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import files
from algorithmic_efficiency.results import identity, layout, summary
from algorithmic_efficiency.results.identity import Identity
from algorithmic_efficiency.results.summary import Summary
from algorithmic_efficiency.rules import seeds
from algorithmic_efficiency.training.context import RunContext
from algorithmic_efficiency.training.trial_spec import TrialSpec

_OTHER_NAME = "choose another --experiment_name"
# `algoeff study --status` takes a trial's lock for an instant, to see whether it is running.
_LOCK_WAIT_S = 0.5

_log = logging.getLogger(__name__)


class Experiment:
    """Several runs may share the folder at once, as long as each has trials of its own."""

    def __init__(self, folder: Path, config: RunConfig, trials: Sequence[TrialSpec]) -> None:
        self._folder, self._config = folder, config
        self._trials = {trial.key: trial for trial in trials}
        self._is_slice = (config.hparam_start_index, config.hparam_end_index) != (None, None)
        self._locks = contextlib.ExitStack()
        self._claimed = False

    def trial_folder(self, key: int) -> Path:
        return self._folder / layout.trial_name(key)

    def check_is_free(self) -> None:
        """Raises InputError if the run would meet earlier trials, and no flag says what to do."""
        if (taken := self._own()) and not (self._config.overwrite or self._config.resume_last_run):
            raise InputError(
                f"{self._folder} already holds results (trial_{taken[0]}). Pass --resume_last_run "
                f"to continue them or --overwrite to delete them, or {_OTHER_NAME}."
            )

    def summaries(self, context: RunContext) -> list[Summary]:
        """Returns a summary for each of the run's trials: the saved one, or else a new one."""
        config, run_identity = self._config, context.identity
        self.check_is_free()
        if config.resume_last_run and not config.overwrite:
            self.claim()
        earlier = self._read_remaining(run_identity)
        context.code.check_against(list(earlier.values()))
        # Without --rng_seed, trials that join an experiment take the seed that it already has.
        known = [config.rng_seed, *(found.rng_seed for found in earlier.values())]
        base_seed = next((seed for seed in known if seed is not None), seeds.draw_seed())
        for key in earlier.keys() & self._trials.keys():
            if earlier[key].point != self._trials[key].point:
                _log.warning("Trial %d keeps the hyperparameters that it began with.", key)
        return [
            earlier.get(key)
            or Summary(
                trial=key,
                rng_seed=base_seed,
                seed=trial.seed_under(base_seed),
                point=trial.point,
                hyperparameters=trial.point,
                identity=run_identity,
            )
            for key, trial in self._trials.items()
        ]

    def claim(self) -> None:
        """Locks this run's trials and carries out --overwrite. Nothing is written before this."""
        if self._claimed:
            return
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for key in sorted({*self._trials, *self._to_overwrite()}):
                self._lock(key)
            self.check_is_free()
            for key in self._to_overwrite():
                shutil.rmtree(self.trial_folder(key))
        except OSError as error:
            raise self._unusable(error) from None
        self._claimed = True

    def release(self) -> None:
        self._locks.close()

    def _existing(self) -> list[int]:
        try:
            names = {path.name for path in self._folder.iterdir()}
        except FileNotFoundError:
            return []
        except OSError as error:
            raise self._unusable(error) from None
        keys = {int(match[1]) for name in names if (match := layout.TRIAL_FOLDER.fullmatch(name))}
        if self._config.trial_number:
            keys &= self._trials.keys()
        # trial_0 and trial_01 are not ours.
        return sorted(key for key in keys if key and layout.trial_name(key) in names)

    def _own(self) -> list[int]:
        """Returns the existing trials that this run would continue or replace."""
        return [key for key in self._existing() if key in self._trials or not self._is_slice]

    def _to_overwrite(self) -> list[int]:
        return self._own() if self._config.overwrite else []

    def _read_remaining(self, run_identity: Identity) -> dict[int, Summary]:
        """Returns the trials that stay in the folder. All must have this run's identity."""
        remaining = {}
        for key in sorted({*self._existing()} - {*self._to_overwrite()}):
            folder = self.trial_folder(key)
            if earlier := summary.read(folder):
                self._check_same(earlier, run_identity)
                remaining[key] = earlier
            # summary.json is written first, so a launch that was killed before it left no file.
            elif key in self._trials and (folder.is_file() or any(folder.glob("[!.]*"))):
                raise InputError(
                    f"{folder} has no {layout.SUMMARY}, so it cannot be resumed here. "
                    f"Pass --overwrite to delete it, or {_OTHER_NAME}."
                )
        return remaining

    def _check_same(self, earlier: Summary, run_identity: Identity) -> None:
        then, now = earlier.identity.copy(), run_identity.copy()
        if trial := self._trials.get(earlier.trial):
            if self._config.rng_seed is not None:
                then["rng_seed"], now["rng_seed"] = earlier.rng_seed, self._config.rng_seed
            if self._config.rng_seed is not None or trial.seed is not None:
                then["trial_seed"] = earlier.seed
                now["trial_seed"] = trial.seed_under(earlier.rng_seed)
        if changes := identity.describe_changes(then, now):
            raise InputError(
                f"{self.trial_folder(earlier.trial)} holds a different run:{changes}\n"
                f"Go back to the earlier settings, or {_OTHER_NAME}."
            )

    def _lock(self, key: int) -> None:
        folder = self.trial_folder(key)
        try:
            self._locks.enter_context(files.locked(layout.trial_lock(folder), _LOCK_WAIT_S))
        except files.LockHeldError as error:
            raise InputError(
                f"Another launch is running {folder}: {error.holder}. "
                f"Wait for it or stop it, or {_OTHER_NAME}."
            ) from None

    def _unusable(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot keep results in {self._folder}: {error.strerror or error}. "
            "Choose another --experiment_dir."
        )
