"""The rules that one run is held to: its version's, with the changes that its flags ask for."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import EVAL_SPLITS, RunConfig
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.workload_spec import WorkloadSpec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Conditions:
    spec: WorkloadSpec
    version: rules.Version
    goal: rules.Goal
    # One of these two is finite. Both include the ruleset's factor.
    budget_s: float
    budget_steps: float
    # Why the result cannot stand beside others of this version. Empty for an official run.
    departures: tuple[str, ...]

    def within_budget(self, submission_s: float, steps: int) -> bool:
        return submission_s < self.budget_s and steps <= self.budget_steps


def resolve(
    config: RunConfig, spec: WorkloadSpec, restate: Callable[[rules.Goal], rules.Goal] | None = None
) -> Conditions:
    """`restate` gives the goal of a --workload_targets file in place of the usual one."""
    home = rules.default_version(spec.name)
    version = rules.version(config.benchmark_version) if config.benchmark_version else home
    departures = []
    if spec.name in version.goals:
        goal = version.goals[spec.name]
    elif spec.custom_goal or home.name == "mini":
        goal = spec.custom_goal or home.goals[spec.name]
        departures.append(f"{spec.name} is not a workload of benchmark version {version.name}")
    else:
        valid = [name for name, other in rules.VERSIONS.items() if spec.name in other.goals]
        raise InputError(
            f"Benchmark version {version.name} has no workload {spec.name}. "
            f"Set --benchmark_version to one of: {', '.join(valid)}."
        )

    if restate and (stated := restate(goal)) != goal:
        goal = stated
        departures.append("--workload_targets")
    if config.workload_options:
        spec, goal = _apply_options(config.workload_options, spec, goal)
        departures.append(f"--workload_options={','.join(config.workload_options)}")
    if config.validation_target not in (None, goal.validation_target):
        # The test target belongs to the old validation target, and would keep the run going.
        goal = dataclasses.replace(
            goal, validation_target=config.validation_target, test_target=None
        )
        departures.append(f"--validation_target={config.validation_target}")
    if config.eval_period_steps not in (None, goal.eval_period_steps):
        goal = dataclasses.replace(goal, eval_period_steps=config.eval_period_steps)
        departures.append(f"--eval_period_steps={config.eval_period_steps}")
    if config.batch_size not in (None, spec.batch_size):
        spec = dataclasses.replace(spec, batch_size=config.batch_size)
        departures.append(f"--batch_size={config.batch_size}")
    if config.eval_splits != EVAL_SPLITS:
        departures.append(f"--eval_splits={','.join(config.eval_splits)}")
    if config.skip_evals:
        departures.append("--skip_evals")
    if config.stop_when_beaten:
        departures.append("--stop_when_beaten")

    factor = version.budget_factor(config.tuning_ruleset)
    return Conditions(
        spec=spec,
        version=version,
        goal=goal,
        budget_s=float("inf") if goal.budget_steps else goal.budget_s * factor,
        budget_steps=int(goal.budget_steps * factor) if goal.budget_steps else float("inf"),
        departures=tuple(departures),
    )


def _apply_options(
    options: Sequence[str], spec: WorkloadSpec, goal: rules.Goal
) -> tuple[WorkloadSpec, rules.Goal]:
    current = {**dataclasses.asdict(spec.model), "step_hint": goal.step_hint}
    changes: dict[str, Any] = {}
    for option in options:
        name, _, text = (part.strip() for part in option.partition("="))
        if name not in current:
            raise unknown_name(f"option of {spec.name}", name, current)
        if isinstance(current[name], str):
            changes[name] = text
        elif type(current[name]) in (bool, float):
            raise InputError(f"{name} cannot be set by --workload_options. Add a variant for it.")
        elif text.isdecimal() and len(text) < 10 and int(text) > 0:
            changes[name] = int(text)
        else:
            raise InputError(
                f"--workload_options has {option!r}. Write {name}=N with a whole number above 0."
            )
    if steps := changes.pop("step_hint", None):
        budget_steps = steps if goal.budget_steps else None
        goal = dataclasses.replace(goal, step_hint=steps, budget_steps=budget_steps)
    return dataclasses.replace(spec, model=dataclasses.replace(spec.model, **changes)), goal
