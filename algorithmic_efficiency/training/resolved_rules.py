"""The rules that one run follows: its benchmark version's, with the changes its flags ask for."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import EVAL_SPLITS, RunConfig
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.rules import Budget, Goal, targets_file
from algorithmic_efficiency.training import model_options
from algorithmic_efficiency.workload_spec import WorkloadSpec

# How often a run with --steps evaluates, besides after its first step.
FIXED_LENGTH_EVALUATIONS = 10

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResolvedRules:
    spec: WorkloadSpec
    version: rules.Version
    goal: Goal
    # Under the run's ruleset, so it includes the self-tuning factor.
    budget: Budget
    # The factor by which --budget_scale has stretched the goal's seconds.
    budget_scale: float = 1.0
    # --precision, or None if that is the version's own.
    precision: str | None = None
    # A race charges a step for every batch that is drawn, but --steps is a number of updates.
    counts_updates: bool
    # Why the result cannot be compared with others of this version. Empty for an official run.
    unofficial_reasons: tuple[str, ...]
    # What `algoeff calibrate` recorded about how it found the goal, if it did.
    calibration: Mapping[str, Any]


def resolve(config: RunConfig) -> ResolvedRules:
    """Returns the workload, goal and budget of a run. Imports no framework and opens no data."""
    spec = registry.workload(config.workload)
    version = rules.version(config.benchmark_version or rules.default_version(spec.name).name)
    goal = _usual_goal(spec, version)
    if spec.base in version.also_compiled and not spec.bundled_data:
        spec = dataclasses.replace(spec, compile_by_default=True)
    reasons: list[str] = []
    calibration: Any = {}
    if spec.name not in version.goals:
        reasons.append(f"{spec.name} is not a workload of benchmark version {version.name}")

    if config.workload_targets:
        file = targets_file.read(Path(config.workload_targets).expanduser(), rules.default_goal)
        for key in file.ignored:
            _log.warning("Ignored: %s", key)
        if (stated := file.goal_for_training(spec.name, goal)) != goal:
            goal = stated
            reasons.append("--workload_targets")
        calibration = file.entries[spec.name].calibration
    if config.workload_options:
        spec, goal = _apply_workload_options(config.workload_options, spec, goal)
        reasons.append(f"--workload_options={','.join(config.workload_options)}")
    if config.validation_target not in (None, goal.validation_target):
        # The test target belongs to the old validation target, and would keep the run going.
        goal = dataclasses.replace(
            goal, validation_target=config.validation_target, test_target=None
        )
        reasons.append(f"--validation_target={config.validation_target}")
    if config.steps:
        goal = _of_fixed_length(goal, config.steps)
        reasons.append(f"--steps={config.steps}")
    if config.budget_scale != 1:
        goal = _stretched(spec, goal, config.budget_scale)
        reasons.append(f"--budget_scale={config.budget_scale:g}")
    is_own_precision = config.precision not in (None, version.precision(config.framework))
    if is_own_precision:
        reasons.append(f"--precision={config.precision}")
    if config.hparams and config.tuning_ruleset == "self":
        reasons.append("--hparams under self-tuning")
    if config.eval_period_steps not in (None, goal.eval_period_steps):
        goal = goal.with_steps(eval_period=config.eval_period_steps)
        reasons.append(f"--eval_period_steps={config.eval_period_steps}")
    if config.batch_size not in (None, spec.batch_size):
        spec = dataclasses.replace(spec, batch_size=config.batch_size)
        reasons.append(f"--batch_size={config.batch_size}")
    if config.eval_splits != EVAL_SPLITS:
        reasons.append(f"--eval_splits={','.join(config.eval_splits)}")
    if config.skip_evals:
        reasons.append("--skip_evals")
    if config.compilation_cache and config.framework == "jax":
        reasons.append("--compilation_cache")
    if config.stop_when_beaten:
        reasons.append("--stop_when_beaten")

    return ResolvedRules(
        spec=spec,
        version=version,
        goal=goal,
        budget=goal.budget if config.steps else version.budget(goal, config.tuning_ruleset),
        budget_scale=config.budget_scale,
        precision=config.precision if is_own_precision else None,
        counts_updates=config.steps is not None,
        unofficial_reasons=tuple(reasons),
        calibration=calibration if isinstance(calibration, dict) else {},
    )


def _stretched(spec: WorkloadSpec, goal: Goal, scale: float) -> Goal:
    if goal.budget_steps:
        raise InputError(
            f"--budget_scale stretches a budget in seconds, and that of {spec.name} is in steps, "
            "which slow hardware does not shorten. Drop the flag. For more steps, pass "
            f"--workload_options=step_hint={math.ceil(goal.budget_steps * scale)}."
        )
    return dataclasses.replace(
        goal, budget_s=goal.budget_s * scale, eval_period_s=goal.eval_period_s * scale
    )


def _of_fixed_length(goal: Goal, steps: int) -> Goal:
    period = math.ceil(steps / FIXED_LENGTH_EVALUATIONS)
    fixed = rules.goal_in_steps(goal.metric, None, steps=steps, eval_period=period)
    return dataclasses.replace(fixed, better=goal.better)


def _usual_goal(spec: WorkloadSpec, version: rules.Version) -> Goal:
    """Returns the goal before any flag changes it. Only official workloads need their version."""
    if goal := version.goals.get(spec.name) or spec.custom_goal:
        return goal
    if spec.name not in (home := rules.default_version(spec.name)).goals:
        raise InputError(
            f"The workload {spec.name} has no goal. Give its WorkloadSpec a custom_goal, such as "
            "rules.goal_in_steps(METRIC, None, steps=1000, eval_period=25), which names its "
            "metric. `algoeff calibrate` can then find its target."
        )
    if not home.is_official:
        return home.goals[spec.name]
    valid = sorted(
        (other.name for other in rules.versions_with([spec.name])), key=list(rules.VERSIONS).index
    )
    raise InputError(
        f"Benchmark version {version.name} has no workload {spec.name}. "
        f"Set --benchmark_version to one of: {', '.join(valid)}."
    )


def _apply_workload_options(
    options: Sequence[str], spec: WorkloadSpec, goal: Goal
) -> tuple[WorkloadSpec, Goal]:
    current = {**dataclasses.asdict(spec.model), "step_hint": goal.step_hint}
    changes: dict[str, Any] = {}
    for option in options:
        name, _, text = (part.strip() for part in option.partition("="))
        if name not in current:
            raise unknown_name(f"option of {spec.name}", name, current)
        is_own = spec.source_hash is not None and name != "step_hint"
        changes[name] = model_options.parse(name, text, current[name], is_own=is_own)
    if steps := changes.pop("step_hint", None):
        goal = goal.with_steps(step_hint=steps)
    return dataclasses.replace(spec, model=dataclasses.replace(spec.model, **changes)), goal
