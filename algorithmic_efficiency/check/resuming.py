"""Whether a run that is resumed in new processes goes on as the unbroken one did."""

import dataclasses
import shutil
from typing import Any

import numpy as np

from algorithmic_efficiency.check.results import Result, found, listed, not_checked, passed
from algorithmic_efficiency.check.watched_run import WatchedRun
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.results import summary

# How far the two runs' weights may differ, relative to the distance that they have moved since the
# checkpoint. A new process may compile to code that rounds differently.
_MAX_GAP = 1e-4


def check(unbroken: WatchedRun, launcher: Launcher) -> Result:
    """Deletes the run's later checkpoints, resumes it, and compares the weights."""
    warnings = list(dict.fromkeys(note["text"] for note in unbroken.notes("checkpoint_warning")))
    if unsaved := [text for text in warnings if text.startswith("Could not save")]:
        return found(unsaved[0])
    if unbroken.failure:
        return not_checked("The run did not finish.")
    # Early, while the learning rate is high enough for a difference to show.
    steps = [step for step in unbroken.evaluations[:5] if np.isfinite(unbroken.weights(step)).all()]
    if len(steps) < 2:
        return not_checked("There were fewer than two evaluations with finite weights.")
    start, *later = steps[(len(steps) - 1) // 2 :]

    _rewind(unbroken, start)
    resumed = _repeat(unbroken, launcher, "resumed", later[-1], resume_last_run=True)
    if resumed.failure:
        return found(
            f"A run resumed after step {start} fails. {resumed.failure.text}",
            _remedy(unbroken, warnings),
        )
    if min((note["step"] for note in resumed.notes("step")), default=start) != start:
        return not_checked(f"The second run did not begin at the checkpoint of step {start}.")
    if _agree(unbroken, resumed, start, later):
        if np.array_equal(unbroken.weights(start), unbroken.weights(later[-1])):
            return not_checked("The weights do not move, so lost state would not show.")
        return passed(f"Resumed after step {start}, it has the same weights at step {later[-1]}.")

    again = _repeat(unbroken, launcher, "again", later[-1], experiment_name="again")
    if again.failure or not _agree(unbroken, again, start, later):
        return not_checked(
            "Two unbroken runs from one seed differ, so a resumed one cannot be compared. "
            "It may read the clock, or draw from a generator that is not seeded from rng."
        )
    return found(
        f"State is lost: resumed after step {start}, it has other weights by step {later[-1]}.",
        _remedy(unbroken, warnings),
    )


def _rewind(unbroken: WatchedRun, step: int) -> None:
    """Leaves the trial as a kill after that step's checkpoint would."""
    folder = unbroken.trial_folder
    for checkpoint in folder.glob("checkpoint_*"):
        if checkpoint.name != f"checkpoint_{step}":
            shutil.rmtree(checkpoint)
    finished = summary.read(folder)
    assert finished is not None
    dataclasses.replace(finished, status="running", end_reason=None).write(folder)


def _repeat(
    unbroken: WatchedRun, launcher: Launcher, name: str, last_step: int, **flags: Any
) -> WatchedRun:
    watch = unbroken.watch
    config = dataclasses.replace(watch.config, max_global_steps=last_step, **flags)
    # Where the probe has cut the first run short, it does the same again.
    limit = unbroken.steps if unbroken.notes("cut_short") else last_step
    folder = watch.folder.with_name(f"{watch.folder.name}_{name}")
    return WatchedRun(
        dataclasses.replace(watch, config=config, folder=folder, last_step=limit), launcher
    )


def _agree(unbroken: WatchedRun, other: WatchedRun, start: int, steps: list[int]) -> bool:
    if not set(steps) <= set(other.evaluations):
        return False
    origin = unbroken.weights(start).astype(np.float64)
    return all(
        np.linalg.norm(other.weights(step).astype(np.float64) - unbroken.weights(step))
        <= _MAX_GAP * np.linalg.norm(unbroken.weights(step) - origin)
        for step in steps
    )


def _remedy(unbroken: WatchedRun, warnings: list[str]) -> str:
    changed = [name for note in unbroken.notes("finished") for name in note["changed_globals"]]
    suspects = [f"Globals are not saved, and training changes {listed(changed)}."] * bool(changed)
    remedy = "Keep all that changes in what init_optimizer_state returns."
    return " ".join([*suspects, *warnings[:2], remedy])
