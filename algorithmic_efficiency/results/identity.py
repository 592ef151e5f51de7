"""A run's identity: everything that has to be equal for two results to be of the same experiment.

Resuming a trial, adding to a study, using a calibration, the ranks of one run and the scorer all
compare identities here. Each records the keys that concern it.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, cast

from algorithmic_efficiency.results import identity_v1
from algorithmic_efficiency.rules import Goal
from algorithmic_efficiency.workload_spec import WorkloadSpec

_DATA_HASH_DIGITS = 16


class Identity(TypedDict, total=False):
    """These keys are stored in summary.json and study.json, so none may ever be renamed."""

    # NAME@REVISION for a bundled algorithm, and otherwise a hash of the source.
    submission_hash: str
    search_space_hash: str | None

    workload: str
    # Of the source of a user's own workload.
    workload_hash: str | None
    workload_options: list[str]
    data_hash: str | None
    batch_size: int | None

    metric: str
    higher_is_better: bool
    validation_target: float | None
    test_target: float | None
    budget_s: int | float | None
    budget_steps: int | None
    eval_period_s: int | float | None
    eval_period_steps: int | None
    step_hint: int
    eval_splits: list[str]
    skip_evals: bool

    # The command whose folder this is.
    command: str
    benchmark_version: str | None
    tuning_ruleset: str
    num_tuning_trials: int
    hparams: list[str]
    # --steps, which counts updates where a budget in steps counts batches.
    steps: int | None
    rng_seed: int
    trial_seed: int

    framework: str
    jax_layout: str | None
    # For a study the flag, and for a run whether the model is compiled.
    torch_compile: bool | None
    # None for the benchmark version's own.
    precision: str | None
    # For a study the flag, and for a run the number that it stands for.
    micro_batches: str
    # Whether compiling is off the clock.
    compilation_cache: bool
    device: str
    ranks: int
    devices: int
    jax_process_per_device: bool
    cores_per_trial: int | None
    slurm: bool


# What messages call each key. A key that is not listed goes by the flag of the same name.
_LABELS = {
    "submission_hash": "the submission's source hash",
    "search_space_hash": "the search space's hash",
    "workload": "the workload",
    "workload_hash": "the workload's source hash",
    "data_hash": "the data's content hash",
    "batch_size": "the batch size",
    "metric": "the metric",
    "higher_is_better": "whether a higher value is better",
    "validation_target": "the validation target",
    "test_target": "the test target",
    "budget_s": "the budget in seconds",
    "budget_steps": "the budget in steps",
    "eval_period_s": "the evaluation period in seconds",
    "eval_period_steps": "the evaluation period in steps",
    "step_hint": "the step hint",
    "command": "the command",
    "trial_seed": "the trial's seed",
    "jax_layout": "the JAX layout",
    "device": "the device",
    "ranks": "the number of ranks",
    "devices": "the number of devices",
}

# A record that lacks a key is compared as if it had this value, or None if the key is not listed.
# So a new key needs a default here that says what earlier releases did.
_UNKNOWN = object()
_DEFAULTS: dict[str, Any] = {
    "skip_evals": False,
    "hparams": [],
    "compilation_cache": False,
    "jax_process_per_device": False,
    "micro_batches": "1",
    "command": "study",
    # Earlier releases left it to the metric and the workload's source, which are compared.
    "higher_is_better": _UNKNOWN,
    # These are missing only from a version-1 trial that has lost its metadata file.
    **dict.fromkeys(identity_v1.KEYS_IN_METADATA, _UNKNOWN),
}


def of_data(data_hash: str | None, options: Sequence[str], batch_size: int | None) -> Identity:
    """Returns what a calibrated target depends on: the data, the model's size and the batch."""
    return Identity(
        data_hash=data_hash and data_hash[:_DATA_HASH_DIGITS],
        workload_options=sorted(options),
        batch_size=batch_size,
    )


def of_task(spec: WorkloadSpec, goal: Goal, eval_splits: Sequence[str]) -> Identity:
    """Returns the workload's code, its goal, and how it is evaluated."""
    return Identity(
        workload_hash=spec.source_hash,
        metric=goal.metric,
        higher_is_better=goal.higher_is_better,
        validation_target=goal.validation_target,
        test_target=goal.test_target,
        budget_s=goal.budget_s,
        budget_steps=goal.budget_steps,
        eval_period_s=goal.eval_period_s,
        eval_period_steps=goal.eval_period_steps,
        step_hint=goal.step_hint,
        eval_splits=list(eval_splits),
    )


def same_submission(first_hash: str, second_hash: str) -> bool:
    """Returns whether two values of `submission_hash` stand for the same code."""
    first, second = (identity_v1.REVISION_BY_HASH.get(h, h) for h in (first_hash, second_hash))
    return first == second


def changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    """Returns the label and both values of each key that differs, out of the keys of either."""
    then, now = _comparable(then), _comparable(now)
    found = []
    for key in {**then, **now}:
        old, new = (side.get(key, _DEFAULTS.get(key)) for side in (then, now))
        if old != new and _UNKNOWN not in (old, new):
            found.append((_LABELS.get(key, f"--{key}"), old, new))
    return found


def describe_changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Returns an indented line for each difference, or "" if the identities are the same."""
    lines = (f"\n  {label} was {old}, and is now {new}" for label, old, new in changes(then, now))
    return "".join(lines)


def conflicts(identities: Iterable[Identity], key: str) -> bool:
    """Returns whether the identities that have a value for `key` disagree about it."""
    values = [_comparable(identity).get(key) for identity in identities]
    known = [value for value in values if value is not None]
    return any(value != known[0] for value in known)


def _comparable(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the identity with one spelling for values that mean the same."""
    values = cast(dict[str, Any], json.loads(json.dumps(identity)))
    if source_hash := values.get("submission_hash"):
        values["submission_hash"] = identity_v1.REVISION_BY_HASH.get(source_hash, source_hash)
    if data_hash := values.get("data_hash"):
        values["data_hash"] = data_hash[:_DATA_HASH_DIGITS]
    # Beside a figure in steps, the one in seconds is only nominal.
    for seconds, steps in (("budget_s", "budget_steps"), ("eval_period_s", "eval_period_steps")):
        if values.get(steps):
            values[seconds] = None
    return values
