"""From the notes of one watched run to the results that need no second one."""

import collections
import csv
import math
from pathlib import Path

import numpy as np

from algorithmic_efficiency.check import hyperparameters
from algorithmic_efficiency.check.launch import Launch
from algorithmic_efficiency.check.results import Result, found, not_checked, passed
from algorithmic_efficiency.rules.search_space import Point

# Steps with a compilation. An algorithm's phases need fewer, and torch.compile gives up here.
TOO_MANY_COMPILATIONS = 8
# The share of the loss that has to go. More than noise, and less than any working rate removes.
_LEAST_FALL = 0.01
# Of the weights' norm. Ranks may round differently.
_MOST_DRIFT = 1e-5
_UNFINISHED = not_checked("The run did not finish.")


def trial_folder(launch: Launch) -> Path:
    return launch.job.config.workload_folder / "trial_1"


def judge(launch: Launch, point: Point | None) -> dict[str, Result]:
    rows = _rows(launch)
    nans = _nans(launch, rows, point)
    return {
        "signatures": _signatures(launch),
        "batch sizes": _batch_sizes(launch),
        "hyperparameters": hyperparameters.judge(point, launch),
        "rules": _rules(launch),
        "training": _training(launch),
        "NaNs": nans,
        "loss": _loss(launch, rows, point, has_nans=nans.status == "FINDING"),
        "compiling": _compiling(launch),
        "ranks": _ranks(launch),
    }


def _rows(launch: Launch) -> list[dict[str, float]]:
    path = trial_folder(launch) / "eval_measurements.csv"
    if launch.failure or not path.exists():
        return []
    with path.open(newline="") as file:
        # A submission may log rows of its own here.
        rows = [row for row in csv.DictReader(file) if row.get("counted_steps")]
    names = "global_step", "train/loss"
    return [{name: float(row[name] or "nan") for name in names} for row in rows]


def _signatures(launch: Launch) -> Result:
    if launch.failure and launch.failure.check == "signatures":
        return found(launch.failure.text)
    if not launch.notes("loaded"):
        return not_checked("The submission could not be loaded.")
    return passed("Every function is there and takes the official arguments.")


def _batch_sizes(launch: Launch) -> Result:
    notes = launch.notes("batch_sizes")
    return Result(*notes[0]["result"]) if notes else not_checked("It never came to be asked.")


def _rules(launch: Launch) -> Result:
    by_remedy = collections.defaultdict(list)
    for text in dict.fromkeys(note["text"] for note in launch.notes("breach")):
        breach, _, remedy = text.partition(". ")
        by_remedy[remedy].append(f"{breach}.")
    if by_remedy:
        return found(*(" ".join([*breaches, remedy]) for remedy, breaches in by_remedy.items()))
    if launch.failure:
        return _UNFINISHED
    return passed("It was not seen to change the workload or to use what is barred.")


def _training(launch: Launch) -> Result:
    if launch.failure and launch.failure.check == "training":
        return found(launch.failure.text)
    if launch.failure:
        return not_checked("The signatures come first.")
    if launch.notes("cut_short"):
        why = "kept compiling" if _compiling(launch).status == "FINDING" else "outlasted --timeout"
        return passed(f"{launch.steps} steps without an error. Cut short there, as it {why}.")
    return passed(f"{launch.steps} steps and {len(launch.evaluations)} evaluations, with no error.")


def _rate_remedy(point: Point | None) -> str:
    where = "" if point is None else " at the search space's first point"
    return f"the learning rate{where}"


def _nans(launch: Launch, rows: list[dict[str, float]], point: Point | None) -> Result:
    events = [(note["step"], note["what"]) for note in launch.notes("not_finite")]
    events += [
        (int(row["global_step"]), "The evaluated loss is NaN or infinite")
        for row in rows
        if not math.isfinite(row["train/loss"])
    ]
    if events:
        step, what = min(events)
        return found(
            f"{what} at step {step}. Look for a division by zero, the root of a negative number, "
            f"or a schedule past its end, and try lowering {_rate_remedy(point)}."
        )
    return _UNFINISHED if launch.failure else passed("The weights and the loss stayed finite.")


def _loss(
    launch: Launch, rows: list[dict[str, float]], point: Point | None, has_nans: bool
) -> Result:
    if launch.failure:
        return _UNFINISHED
    if has_nans:
        return not_checked("The NaNs come first.")
    if len(rows) < 2:
        return not_checked("It ended the run before a second evaluation.")
    first, last = rows[0]["train/loss"], rows[-1]["train/loss"]
    change = f"from {first:.4g} to {last:.4g} in {launch.steps} steps"
    if last < first - _LEAST_FALL * abs(first):
        return passed(f"The training loss fell {change}.")
    if launch.notes("cut_short"):
        return not_checked(f"The run was cut short. The training loss went {change}.")
    return found(
        f"The training loss did not fall: it went {change}. Check the update's sign, that the "
        f"new weights are returned, and {_rate_remedy(point)}."
    )


def _compiling(launch: Launch) -> Result:
    count = len({note["step"] for note in launch.notes("step") if note["compiled"]})
    if count < TOO_MANY_COMPILATIONS:
        if launch.failure:
            return _UNFINISHED
        if launch.steps < TOO_MANY_COMPILATIONS:
            return not_checked(f"It ended the run after only {launch.steps} steps.")
        return passed(f"It compiled in {count or 'none'} of {launch.steps} steps.")
    if launch.job.config.framework == "jax":
        remedy = (
            "Call jax.jit once, not in each step, and pass what changes as an array, not as a "
            "static argument. JAX_EXPLAIN_CACHE_MISSES=1 makes a run name the cause."
        )
    else:
        remedy = (
            "torch.compile then gives up and runs slowly. Pass what changes, such as the step or "
            "the rate, as a tensor. TORCH_LOGS=recompiles makes a run name the cause."
        )
    return found(f"It compiled in {count} of {launch.steps} steps, all on the clock. {remedy}")


def _ranks(launch: Launch) -> Result:
    is_jax = launch.job.config.framework == "jax"
    compared, who = 0, ""
    for step in launch.evaluations:
        weights = launch.weights(step).astype(np.float64)
        if not np.isfinite(weights).all():
            break
        who = f"The {len(weights)} {'devices' if is_jax else 'ranks'}"
        gap = np.linalg.norm(weights - weights[0], axis=1).max()
        if gap > _MOST_DRIFT * np.linalg.norm(weights[0]):
            remedy = (
                "Sum the gradients over the devices with jax.lax.psum, and give all the same key "
                "for any noise."
                if is_jax
                else "Reduce over the ranks whatever the update uses besides the gradients, such "
                "as the loss, and seed any noise alike on all."
            )
            return found(
                f"{who} drift apart: their weights differ by {gap:.2g} at the evaluation after "
                f"step {step}. {remedy}"
            )
        compared += 1
    if launch.failure:
        return _UNFINISHED
    if compared < 2:
        return not_checked("There were fewer than two evaluations with finite weights.")
    return passed(f"{who} held the same weights at {compared} evaluations.")
