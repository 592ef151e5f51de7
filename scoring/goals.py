"""What the runner takes from a --workload_targets file."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from algorithmic_efficiency import rules
from algorithmic_efficiency.errors import InputError

from . import targets
from .findings import Findings, describe

_log = logging.getLogger(__name__)


def read(path: Path, name: str, usual: rules.Goal) -> rules.Goal:
    """The workload's goal. What the file leaves out stays as usual."""
    findings = Findings()
    file = targets.read_file(path, findings)
    for kind, items in findings:
        _log.warning("%s", describe(kind, items))
    try:
        if name not in file.targets:
            raise ValueError(f"it has no goal for {name}, only for {', '.join(file.targets)}")
        return _restated(name, usual, file.targets[name], file.for_runner[name])
    except ValueError as error:
        raise InputError(f"--workload_targets={path}: {error}.") from None


def calibration(path: Path, name: str) -> dict[str, Any]:
    """What `algoeff calibrate` recorded about how it found the goal."""
    record = targets.read_file(path, Findings()).for_runner[name].get("calibration")
    return record if isinstance(record, dict) else {}


def _restated(
    name: str, usual: rules.Goal, stated: targets.Target, more: dict[str, Any]
) -> rules.Goal:
    def whole(key: str) -> int | None:
        value = getattr(stated, key, None) or targets.number(name, more, key)
        if value is not None and (value < 1 or value != int(value)):
            raise ValueError(f"{key} of {name!r} is {value:g}, but must be a whole number above 0")
        return None if value is None else int(value)

    if (stated.metric, stated.higher_is_better) != (usual.metric, usual.higher_is_better):
        better = "higher" if usual.higher_is_better else "lower"
        raise ValueError(f"{name} trains to a target in {usual.metric}, where {better} is better")
    if stated.budget_s and stated.budget_steps:
        raise ValueError(f"{name!r} has both budget_s and budget_steps, and a run obeys only one")
    goal, period = usual, whole("eval_period_steps") or usual.eval_period_steps
    if steps := whole("budget_steps"):
        if period is None:
            raise ValueError(f"{name!r} has budget_steps, so it needs eval_period_steps too")
        goal = rules.goal_in_steps(usual.metric, None, steps=steps, eval_period=period)
    elif seconds := whole("budget_s"):
        goal = dataclasses.replace(goal, budget_s=seconds, budget_steps=None)
    test_target = targets.number(name, more, "test_target")
    if test_target is None and stated.value == usual.validation_target:
        test_target = usual.test_target
    return dataclasses.replace(
        goal,
        validation_target=stated.value,
        test_target=test_target,
        step_hint=whole("step_hint") or usual.step_hint,
        eval_period_s=whole("eval_period_s") or goal.eval_period_s,
        eval_period_steps=period,
    )
