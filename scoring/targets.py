"""What a trial must reach: by the rules, by its own record, or by a --workload_targets file."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency import rules
from algorithmic_efficiency.errors import InputError

from . import files
from .eval_log import EvalLog
from .findings import Findings, Kind

FORMAT_VERSION = 1
# The official harness's names for the same things.
_ALIASES = {
    "target_metric_name": "metric",
    "validation_target_value": "validation_target",
    "max_allowed_runtime_sec": "budget_s",
    "test_target_value": "test_target",
    "eval_period_time_sec": "eval_period_s",
    "held_out_workloads": "held_out",
}
_AMOUNTS = ("budget_s", "budget_steps", "step_hint")
_FIELDS = {"metric", "better", "validation_target", "base", *_AMOUNTS}
_RUNNER_FIELDS = {"test_target", "eval_period_s", "eval_period_steps", "calibration"}
_EXAMPLE = '{"workloads": {"ogbg": {"validation_target": 0.25}}}'


@dataclasses.dataclass(frozen=True, kw_only=True)
class Target:
    metric: str
    higher_is_better: bool
    value: float | None
    budget_s: float | None = None
    budget_steps: float | None = None
    step_hint: float | None = None

    @classmethod
    def of(cls, goal: rules.Goal) -> "Target":
        return cls(
            metric=goal.metric,
            higher_is_better=goal.higher_is_better,
            value=goal.validation_target,
            # Beside a budget in steps, the seconds are only nominal.
            budget_s=None if goal.budget_steps else goal.budget_s,
            budget_steps=goal.budget_steps,
            step_hint=goal.step_hint,
        )

    def with_budget_factor(self, factor: float) -> "Target":
        return dataclasses.replace(
            self,
            budget_s=self.budget_s and self.budget_s * factor,
            budget_steps=self.budget_steps and self.budget_steps * factor,
        )

    def first_hit(self, log: EvalLog) -> int | None:
        """The first row that meets the target, whatever the budget."""
        if self.value is None:
            return None
        meets = log.values >= self.value if self.higher_is_better else log.values <= self.value
        meets &= ~np.isnan(log.seconds)
        return int(meets.argmax()) if meets.any() else None

    def within_budget(self, log: EvalLog, row: int) -> bool:
        late = log.seconds[row] > (self.budget_s or math.inf)
        return not (late or log.steps[row] > (self.budget_steps or math.inf))

    def best_row(self, log: EvalLog) -> int | None:
        row = int(np.fmax(log.values if self.higher_is_better else -log.values, -np.inf).argmax())
        return None if math.isnan(log.values[row]) else row


@dataclasses.dataclass(frozen=True, kw_only=True)
class TargetsFile:
    # Budgets that the file leaves out are None here, and come from the benchmark version.
    targets: dict[str, Target]
    scored: tuple[str, ...]
    held_out: dict[str, str]
    # By workload, what only the runner reads.
    for_runner: dict[str, dict[str, Any]]


def read_file(path: Path, findings: Findings) -> TargetsFile:
    content = files.read_object(path, pairs_hook=_without_repeats)
    try:
        return _parse(content, findings)
    except ValueError as error:
        raise InputError(f"--workload_targets={path}: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r} appears twice")
        content[key] = value
    return content


def _normalized(content: dict[str, Any]) -> dict[str, Any]:
    keys = (re.sub(r"[ -]", "_", key.strip().lower()) for key in content)
    pairs = zip((_ALIASES.get(key, key) for key in keys), content.values(), strict=True)
    return _without_repeats([(k, v) for k, v in pairs if v is not None or k == "validation_target"])


def _parse(content: dict[str, Any], findings: Findings) -> TargetsFile:
    content = _normalized(content)
    if str(content.get("format_version", FORMAT_VERSION)) not in ("1", "1.0"):
        raise ValueError(f"format_version is {content['format_version']!r}, and only 1 is known")
    workloads, variants = content.get("workloads"), content.get("held_out", {})
    if not isinstance(workloads, dict) or not workloads:
        raise ValueError(f'it needs an object "workloads", as in {_EXAMPLE}')
    if not isinstance(variants, dict):
        variants = {name: workloads.get(name, {}) for name in _names(variants, "held_out")}
    default = [name for name in workloads if name not in variants]
    scored = tuple(dict.fromkeys(_names(content.get("base_workloads", default), "base_workloads")))
    if not scored or set(scored) & set(variants):
        raise ValueError("it needs at least one scored workload, and none that is also held out")

    targets, for_runner = {}, {}
    held_out: dict[str, Any] = {}
    for name, entry in {**{name: {} for name in scored}, **workloads, **variants}.items():
        if not isinstance(entry, dict):
            raise ValueError(f"{name!r} is {entry!r}, but must be an object, as in {_EXAMPLE}")
        entry = _normalized(entry)
        for key in sorted(entry.keys() - _FIELDS - _RUNNER_FIELDS):
            # More likely a misspelt target than a wish for the benchmark's.
            if "validation_target" not in entry:
                raise ValueError(f'{name!r} has the unknown key {key!r} and no "validation_target"')
            findings.add(Kind.IGNORED, f"the key {key!r} of {name} in --workload_targets")
        targets[name] = _target(name, entry)
        for_runner[name] = {key: entry[key] for key in _RUNNER_FIELDS & entry.keys()}
        if name in variants:
            prefixes = [base for base in scored if name.startswith(f"{base}_")]
            held_out[name] = entry.get("base", max(prefixes, key=len, default=None))
            if held_out[name] not in scored:
                raise ValueError(f'{name!r} needs a "base" out of {", ".join(scored)}')
    return TargetsFile(targets=targets, scored=scored, held_out=held_out, for_runner=for_runner)


def _names(value: Any, key: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise ValueError(f'"{key}" must be a list of workload names')
    return value


def _target(name: str, entry: dict[str, Any]) -> Target:
    goal = rules.default_version(name).goals.get(name)
    metric = entry.get("metric", goal and goal.metric)
    if not isinstance(metric, str) or not metric.strip():
        raise ValueError(f'{name!r} is not a workload of the benchmark, so it needs a "metric"')
    metric = metric.strip().lower().removeprefix("validation/")
    known = {g.metric for version in rules.VERSIONS.values() for g in version.goals.values()}
    usual = ("higher" if rules.higher_is_better(metric) else "lower") if metric in known else None
    better = str(entry.get("better", usual)).strip().lower()
    if better not in ("higher", "lower"):
        raise ValueError(f'{name!r} needs "better": "higher" or "lower", for the metric {metric!r}')

    value = number(name, entry, "validation_target")
    if value is None:
        if not goal or goal.metric != metric:
            raise ValueError(f'{name!r} needs a "validation_target"')
        value = goal.validation_target
    amounts = {key: number(name, entry, key) for key in _AMOUNTS}
    for key, amount in amounts.items():
        if amount is not None and amount <= 0:
            raise ValueError(f"{key} of {name!r} is {amount:g}, but must be above 0")
    return Target(metric=metric, higher_is_better=better == "higher", value=value, **amounts)


def number(name: str, entry: dict[str, Any], key: str) -> float | None:
    if key not in entry:
        return None
    try:
        value = float(str(entry[key]))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{key} of {name!r} is {entry[key]!r}, but must be a number such as 0.25")
    return value
