"""The checks that the notes of a single watched run can answer."""

import collections
import math
import re

import numpy as np

from algorithmic_efficiency.check import hyperparameters
from algorithmic_efficiency.check.results import Result, found, not_checked, passed
from algorithmic_efficiency.check.watch import TOO_MANY_COMPILATIONS
from algorithmic_efficiency.check.watched_run import WatchedRun
from algorithmic_efficiency.results import eval_log, layout
from algorithmic_efficiency.rules.search_space import Point

# The share by which the loss must fall: more than noise, and less than any working optimizer gives.
_MIN_FALL = 0.01
# How far the ranks' weights may differ, relative to their norm. Ranks may round differently.
_MAX_DRIFT = 1e-5
_UNFINISHED = not_checked("The run did not finish.")


def check_run(run: WatchedRun, point: Point | None) -> dict[str, Result]:
    rows = _rows(run)
    nans = _nans(run, rows, point)
    return {
        "signatures": _signatures(run),
        "batch sizes": _batch_sizes(run),
        "hyperparameters": hyperparameters.check(point, run),
        "rules": _rules(run),
        "training": _training(run),
        "NaNs": nans,
        "loss": _loss(run, rows, point, has_nans=nans.status == "FINDING"),
        "compiling": _compiling(run),
        "ranks": _ranks(run),
    }


def _rows(run: WatchedRun) -> list[dict[str, float]]:
    """Returns the step and the training loss of each evaluation."""
    path = run.trial_folder / layout.EVALUATION_LOG
    if run.failure or not path.exists():
        return []
    columns = eval_log.read_columns(path)[0]
    # The speech workloads call theirs train/ctc_loss.
    name = min((name for name in columns if re.fullmatch(r"train/(.*_)?loss", name)), key=len)
    return [
        {"global_step": step, "train/loss": loss}
        for step, loss in zip(columns["global_step"], columns[name], strict=True)
    ]


def _signatures(run: WatchedRun) -> Result:
    if run.failure and run.failure.check == "signatures":
        return found(run.failure.text)
    if not run.notes("loaded"):
        return not_checked("The submission could not be loaded.")
    return passed("Every function is there and takes the official arguments.")


def _batch_sizes(run: WatchedRun) -> Result:
    notes = run.notes("batch_sizes")
    if not notes:
        return not_checked("The submission failed before get_batch_size was called.")
    return Result(*notes[0]["result"])


def _rules(run: WatchedRun) -> Result:
    by_remedy = collections.defaultdict(list)
    for text in dict.fromkeys(note["text"] for note in run.notes("violation")):
        violation, _, remedy = text.partition(". ")
        by_remedy[remedy].append(f"{violation}.")
    if by_remedy:
        return found(*(" ".join([*violations, remedy]) for remedy, violations in by_remedy.items()))
    if run.failure:
        return _UNFINISHED
    return passed("It was not seen to change the workload or to use anything forbidden.")


def _training(run: WatchedRun) -> Result:
    if run.failure and run.failure.check == "training":
        return found(run.failure.text)
    if run.failure:
        return not_checked("Correct the signatures first.")
    if run.notes("cut_short"):
        why = "kept compiling" if _compiling(run).status == "FINDING" else "outlasted --timeout"
        return passed(f"{run.steps} steps without an error. Cut short there, as it {why}.")
    return passed(f"{run.steps} steps and {len(run.evaluations)} evaluations, with no error.")


def _rate_remedy(point: Point | None) -> str:
    where = "" if point is None else " at the search space's first point"
    return f"the learning rate{where}"


def _nans(run: WatchedRun, rows: list[dict[str, float]], point: Point | None) -> Result:
    events = [(note["step"], note["what"]) for note in run.notes("not_finite")]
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
    return _UNFINISHED if run.failure else passed("The weights and the loss stayed finite.")


def _loss(
    run: WatchedRun, rows: list[dict[str, float]], point: Point | None, has_nans: bool
) -> Result:
    if run.failure:
        return _UNFINISHED
    if has_nans:
        return not_checked("Correct the NaNs first.")
    if len(rows) < 2:
        return not_checked("It ended the run before a second evaluation.")
    first, last = rows[0]["train/loss"], rows[-1]["train/loss"]
    change = f"from {first:.4g} to {last:.4g} in {run.steps} steps"
    if last < first - _MIN_FALL * abs(first):
        return passed(f"The training loss fell {change}.")
    if run.notes("cut_short"):
        return not_checked(f"The run was cut short. The training loss went {change}.")
    return found(
        f"The training loss did not fall: it went {change}. Check the update's sign, that the "
        f"new weights are returned, and {_rate_remedy(point)}."
    )


def _compiling(run: WatchedRun) -> Result:
    count = len({note["step"] for note in run.notes("step") if note["compiled"]})
    if count < TOO_MANY_COMPILATIONS:
        if run.failure:
            return _UNFINISHED
        if run.steps < TOO_MANY_COMPILATIONS:
            return not_checked(f"It ended the run after only {run.steps} steps.")
        return passed(f"It compiled in {count or 'none'} of {run.steps} steps.")
    if run.watch.config.framework == "jax":
        remedy = (
            "Call jax.jit once, not in each step, and pass what changes as an array, not as a "
            "static argument. JAX_EXPLAIN_CACHE_MISSES=1 makes a run name the cause."
        )
    else:
        remedy = (
            "torch.compile then gives up and runs slowly. Pass what changes, such as the step or "
            "the learning rate, as a tensor. TORCH_LOGS=recompiles makes a run name the cause."
        )
    return found(f"It compiled in {count} of {run.steps} steps, all on the clock. {remedy}")


def _ranks(run: WatchedRun) -> Result:
    is_jax = run.watch.config.framework == "jax"
    compared, who = 0, ""
    for step in run.evaluations:
        weights = run.weights(step).astype(np.float64)
        if not np.isfinite(weights).all():
            break
        who = f"The {len(weights)} {'devices' if is_jax else 'ranks'}"
        gap = np.linalg.norm(weights - weights[0], axis=1).max()
        if gap > _MAX_DRIFT * np.linalg.norm(weights[0]):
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
    if run.failure:
        return _UNFINISHED
    if compared < 2:
        return not_checked("There were fewer than two evaluations with finite weights.")
    return passed(f"{who} held the same weights at {compared} evaluations.")
