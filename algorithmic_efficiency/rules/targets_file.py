"""The targets file: goals that `algoeff calibrate` writes, and `--workload_targets` names.

The runner, the scorer, calibration and the suites all read it here. docs/calibrating.md describes
the format.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.rules import official_goals
from algorithmic_efficiency.rules.goal import Budget, Goal, goal_in_steps, higher_is_better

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
_AMOUNTS = ("budget_s", "budget_steps", "step_hint", "eval_period_s", "eval_period_steps")
_EXAMPLE = '{"workloads": {"ogbg": {"validation_target": 0.25}}}'


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """What the file says about one workload. Whatever is None stays as the workload has it."""

    metric: str | None = None
    better: str | None = None
    validation_target: float | None = None
    test_target: float | None = None
    budget_s: int | float | None = None
    budget_steps: int | float | None = None
    step_hint: int | float | None = None
    eval_period_s: int | float | None = None
    eval_period_steps: int | float | None = None
    # For a held-out variant: the scored workload that it is a variant of.
    base: str | None = None
    # What `algoeff calibrate` recorded about how it found this goal.
    calibration: Any = None

    def goal(self, usual: Goal | None) -> Goal:
        """Returns the `usual` goal with this entry's values in place of its own."""
        assert self.metric is not None
        usual = usual or Goal(
            metric=self.metric,
            validation_target=None,
            budget_s=math.inf,
            eval_period_s=math.inf,
            step_hint=0,
        )
        goal, period = usual, int(self.eval_period_steps or 0) or usual.eval_period_steps
        if steps := int(self.budget_steps or 0):
            goal = goal_in_steps(self.metric, None, steps=steps, eval_period=period or steps)
        elif self.budget_s:
            goal = dataclasses.replace(goal, budget_s=self.budget_s, budget_steps=None)
        if (
            not self.budget_steps
            and self.eval_period_steps
            and math.isfinite(goal.budget_s)
            and goal.step_hint
        ):
            goal = goal.with_steps(eval_period=period)
        test_target = self.test_target
        if test_target is None and self.validation_target == usual.validation_target:
            test_target = usual.test_target
        goal = dataclasses.replace(
            goal,
            metric=self.metric,
            better=None,
            validation_target=self.validation_target,
            test_target=test_target,
            step_hint=int(self.step_hint or usual.step_hint),
            eval_period_s=self.eval_period_s or goal.eval_period_s,
            eval_period_steps=period,
        )
        if goal.higher_is_better == (self.better == "higher"):
            return goal
        return dataclasses.replace(goal, better="higher" if self.better == "higher" else "lower")

    def budget(self, usual: Goal | None) -> Budget:
        """Returns the budget for scoring, which may limit both the seconds and the steps."""
        budget = self.goal(usual).budget
        return budget._replace(seconds=self.budget_s) if self.budget_s else budget


@dataclasses.dataclass(frozen=True, kw_only=True)
class TargetsFile:
    path: Path
    # By workload. Each has its metric, direction and validation target filled in.
    entries: Mapping[str, Entry]
    scored: tuple[str, ...]
    # Held-out variant -> its base.
    held_out: Mapping[str, str]
    # A phrase for each key that was not understood.
    ignored: tuple[str, ...]

    def goal_for_training(self, workload: str, usual: Goal) -> Goal:
        """Returns the workload's goal, and raises InputError if a run could not follow it."""
        if workload not in self.entries:
            problem = f"it has no goal for {workload}, only for {', '.join(self.entries)}"
            raise _malformed(self.path, problem)
        entry = self.entries[workload]
        goal = entry.goal(usual)
        for key in _AMOUNTS:
            if (value := getattr(entry, key)) is not None and not isinstance(value, int):
                problem = f"{key} of {workload!r} is {value:g}, but must be a whole number above 0"
                raise _malformed(self.path, problem)
        if (goal.metric, goal.sign) != (usual.metric, usual.sign):
            better = "higher" if usual.higher_is_better else "lower"
            problem = f"{workload} trains to a target in {usual.metric}, where {better} is better"
        elif entry.budget_s and entry.budget_steps:
            problem = f"{workload!r} has both budget_s and budget_steps, and a run obeys only one"
        elif entry.budget_steps and not goal.eval_period_steps:
            problem = f"{workload!r} has budget_steps, so it needs eval_period_steps too"
        else:
            return goal
        raise _malformed(self.path, problem)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Content:
    workloads: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    base_workloads: list[str] | None = None
    held_out: dict[str, dict[str, Any]] | list[str] = dataclasses.field(default_factory=dict)


def read(path: Path, usual_goal: Callable[[str], Goal | None]) -> TargetsFile:
    """Reads a targets file, and raises InputError for any mistake in it.

    Args:
        path: The file.
        usual_goal: Gives a workload's goal without the file, which supplies a metric or a target
            that an entry leaves out. This is normally `rules.default_goal`.
    """
    parsed = _with_standard_keys(path, json_files.read(path, dict[str, Any]))
    if str(version := parsed.get("format_version", FORMAT_VERSION)) not in ("1", "1.0"):
        raise _malformed(path, f"format_version is {version!r}, and only 1 is known")
    content = json_files.validate(parsed, _Content, path, remedy=f"Write it as in {_EXAMPLE}.")
    if not content.workloads:
        raise _malformed(path, f'it needs an object "workloads", as in {_EXAMPLE}')
    variants = content.held_out
    if isinstance(variants, list):
        variants = {name: content.workloads.get(name, {}) for name in variants}
    scored = content.base_workloads
    if scored is None:
        scored = [name for name in content.workloads if name not in variants]
    if not scored or set(scored) & set(variants):
        raise _malformed(path, "it needs at least one scored workload, and none that is held out")

    entries, held_out, ignored = {}, {}, []
    for name, fields in {**{name: {} for name in scored}, **content.workloads, **variants}.items():
        fields = _with_standard_keys(path, fields)
        for key in sorted(fields.keys() - {field.name for field in dataclasses.fields(Entry)}):
            # This is more likely a misspelt target than a wish for the benchmark's own.
            if "validation_target" not in fields:
                problem = f'{name!r} has the unknown key {key!r} and no "validation_target"'
                raise _malformed(path, problem)
            ignored.append(f"the key {key!r} of {name} in --workload_targets")
        entries[name] = _completed(path, name, _entry(path, name, fields), usual_goal(name))
        if name in variants:
            prefixes = [base for base in scored if name.startswith(f"{base}_")]
            held_out[name] = entries[name].base or max(prefixes, key=len, default="")
            if held_out[name] not in scored:
                raise _malformed(path, f'{name!r} needs a "base" out of {", ".join(scored)}')
    return TargetsFile(
        path=path,
        entries=entries,
        scored=tuple(dict.fromkeys(scored)),
        held_out=held_out,
        ignored=tuple(ignored),
    )


def read_goals(path: Path) -> dict[str, Goal]:
    """Returns the goals of a file that states each of them in full, as a suite's does."""
    return {name: entry.goal(None) for name, entry in read(path, lambda _: None).entries.items()}


def content_to_extend(path: Path, usual_goal: Callable[[str], Goal | None]) -> dict[str, Any]:
    """Returns the JSON that `add` would extend, and raises InputError if it could not."""
    if not path.exists():
        return {"format_version": FORMAT_VERSION, "workloads": {}}
    read(path, usual_goal)
    content = json_files.read(path, dict[str, Any])
    if "workloads" not in content:
        raise InputError(f'{path} must spell "workloads" in lower case to be added to.')
    return content


def add(
    path: Path,
    workload: str,
    goal: Goal,
    usual_goal: Callable[[str], Goal | None],
    calibration: Mapping[str, Any] | None = None,
) -> None:
    """Writes a goal in steps into the file. The goals of other workloads in it are kept."""
    content = content_to_extend(path, usual_goal)
    content["workloads"][workload] = {
        "metric": goal.metric,
        "better": "higher" if goal.higher_is_better else "lower",
        "validation_target": goal.validation_target,
        "budget_steps": goal.budget_steps,
        "step_hint": goal.step_hint,
        "eval_period_steps": goal.eval_period_steps,
        **({"calibration": calibration} if calibration else {}),
    }
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        json_files.write(path, content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _malformed(path: Path, problem: str) -> InputError:
    return InputError(f"--workload_targets={path}: {problem}.")


def _with_standard_keys(path: Path, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields under our spelling of their keys. A null counts as left out."""
    result = {}
    for written, value in fields.items():
        key = re.sub(r"[ -]", "_", written.strip().lower())
        key = _ALIASES.get(key, key)
        if value is None and key != "validation_target":
            continue
        if key in result:
            raise _malformed(path, f"the key {key!r} appears twice")
        result[key] = value
    return result


def _entry(path: Path, name: str, fields: Mapping[str, Any]) -> Entry:
    numbers = {}
    for key in fields.keys() & {"validation_target", "test_target", *_AMOUNTS}:
        try:
            # A number may be written as a string, as in ".25".
            number = float(str(fields[key]))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            problem = f"{key} of {name!r} is {fields[key]!r}, but must be a number such as 0.25"
            raise _malformed(path, problem)
        if key in _AMOUNTS and number <= 0:
            raise _malformed(path, f"{key} of {name!r} is {number:g}, but must be above 0")
        numbers[key] = int(number) if key in _AMOUNTS and number.is_integer() else number
    return json_files.validate({**fields, **numbers}, Entry, f"{path}, in {name!r}")


def _completed(path: Path, name: str, entry: Entry, usual: Goal | None) -> Entry:
    """Returns the entry with its metric, direction and validation target filled in."""
    metric = (entry.metric or (usual.metric if usual else "")).strip()
    if not metric:
        problem = f'{name!r} is not a workload of the benchmark, so it needs a "metric"'
        raise _malformed(path, problem)
    metric = re.sub("(?i)^validation/", "", metric)
    # The name of a user's own metric keeps its case.
    if usual or metric.lower() in (*official_goals.METRICS, "loss"):
        metric = metric.lower()
    better = (entry.better or "").strip().lower()
    if not better and metric in official_goals.METRICS:
        better = "higher" if higher_is_better(metric) else "lower"
    if better not in ("higher", "lower"):
        problem = f'{name!r} needs "better": "higher" or "lower", for the metric {metric!r}'
        raise _malformed(path, problem)
    target = entry.validation_target
    if target is None:
        if usual is None or usual.metric != metric:
            raise _malformed(path, f'{name!r} needs a "validation_target"')
        target = usual.validation_target
    return dataclasses.replace(entry, metric=metric, better=better, validation_target=target)
