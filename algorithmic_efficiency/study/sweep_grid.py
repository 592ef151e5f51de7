"""From the axes of `algoeff sweep` to the points at which each submission trains."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from algorithmic_efficiency.config.grid import OF_MODEL, OF_SUBMISSION, Axis, plain_name
from algorithmic_efficiency.config.run import MAX_STEPS, MAX_TRIALS
from algorithmic_efficiency.config.sweep import SweepConfig
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.results.sweep_record import SweepPoint
from algorithmic_efficiency.study.plan import StudyPlan
from algorithmic_efficiency.study.starting_points import StartingPoint
from algorithmic_efficiency.study.sweep_plan import Request
from algorithmic_efficiency.training import resolved_rules
from algorithmic_efficiency.training.hyperparameter_reads import READ_BY_HARNESS


class Grid:
    """A sweep's axes, sorted into hyperparameters and conditions.

    A condition is the batch size, the number of steps or a model option. A name is a hyperparameter
    only if it is none of those.
    """

    def __init__(self, config: SweepConfig, base: StudyPlan) -> None:
        self._config, self._base = config, base
        self._axes = {c.name: _axes_of(c.name, config, base) for c in base.competitors}
        self._names = list(dict.fromkeys(axis.name for axis in config.axes))
        sizes = (math.prod(len(a.values) for a in axes.values()) for axes in self._axes.values())
        if (count := sum(sizes) * len(base.workloads) * config.num_seeds) > MAX_TRIALS:
            raise InputError(
                f"The grid has {count:,} trials, over the limit of {MAX_TRIALS:,}. Use fewer "
                "values or seeds, or sweep one axis after another."
            )
        # By workload: each condition as it is where no axis changes it.
        self._conditions = {
            workload: self._usual_conditions(workload) for workload in base.workloads
        }
        self.requests = [
            Request(submission, workload, point, range(config.num_seeds))
            for workload in base.workloads
            for submission in self._axes
            for point in self._points(submission, workload)
        ]

    def conditions(self, workload: str) -> list[str]:
        """Returns the names of the axes that are conditions."""
        return [name for name in self._names if name in self._conditions[workload]]

    def hyperparameters(self, submission: str, workload: str) -> list[str]:
        """Returns the names of the submission's other axes."""
        return [name for name in self._axes[submission] if name not in self._conditions[workload]]

    def hparams_by_submission(self) -> dict[str, list[dict[str, Any]]]:
        return {
            name: [r.point.hparams for r in self.requests if r.submission == name]
            for name in self._axes
        }

    def check(self, starts: Mapping[str, StartingPoint]) -> None:
        """Raises InputError for a name or a value that a submission is known to refuse."""
        for (submission, start), workload in itertools.product(starts.items(), self._conditions):
            if start.defaults is None:
                continue
            known = [*dict.fromkeys([*start.defaults, *READ_BY_HARNESS])]
            for name in self.hyperparameters(submission, workload):
                if name.removeprefix(OF_SUBMISSION) not in known:
                    subject = f"{submission} on {self._base.workloads[workload].spec.name}"
                    choices = [*known, *(n for n in self._conditions[workload] if "/" not in n)]
                    error = unknown_name(f"name in --grid for {subject}:", name, choices)
                    if len(starts) > 1:
                        error = InputError(
                            f"{error} An axis for one submission is SUBMISSION:{name}=..."
                        )
                    raise error
            for name in self._axes[submission].keys() & self.conditions(workload) & {*known}:
                if name not in ("batch_size", "steps"):
                    raise InputError(
                        f"{name} in --grid is both an option of the model and a hyperparameter of "
                        f"{submission}. Write {OF_MODEL}{name} or {OF_SUBMISSION}{name}."
                    )
            if start.refusal:
                raise InputError(f"{submission}: {start.refusal}")

    def _usual_conditions(self, workload: str) -> dict[str, Any]:
        config = self._config
        rules = resolved_rules.resolve(
            dataclasses.replace(
                self._base.shared, workload=workload, workload_options=config.workload_options
            )
        )
        model = dataclasses.asdict(rules.spec.model)
        for name in self._names:
            if name.startswith(OF_MODEL) and plain_name(name) not in model:
                raise unknown_name(f"option of {rules.spec.name}", plain_name(name), model)
        return (
            model
            | {OF_MODEL + name: value for name, value in model.items()}
            | {
                "batch_size": config.batch_size or rules.spec.batch_size,
                "steps": config.steps or rules.goal.step_hint,
            }
        )

    def _points(self, submission: str, workload: str) -> Iterator[SweepPoint]:
        config, usual = self._config, self._conditions[workload]
        axes = [
            _counted(axis)
            if axis.name in ("batch_size", "steps")
            else axis.in_whole_numbers()
            if type(usual.get(axis.name)) is int
            else axis
            for axis in self._axes[submission].values()
        ]
        fixed = [text.partition("=")[0].strip() for text in config.workload_options]
        for combination in itertools.product(*(axis.values for axis in axes)):
            given = {axis.name: value for axis, value in zip(axes, combination, strict=True)}
            conditions = {name: given.pop(name, usual[name]) for name in usual}
            steps, batch_size = conditions["steps"], conditions["batch_size"]
            named = {name: conditions[name] for name in (*fixed, *self.conditions(workload))}
            yield SweepPoint(
                steps=steps,
                batch_size=batch_size,
                eval_period_steps=config.eval_period_steps,
                model={
                    plain_name(n): v for n, v in named.items() if n not in ("steps", "batch_size")
                },
                hparams=config.overrides | {plain_name(n): v for n, v in given.items()},
                columns=config.overrides
                | given
                | named
                | {"steps": steps, "batch_size": batch_size},
            )


def _axes_of(submission: str, config: SweepConfig, base: StudyPlan) -> dict[str, Axis]:
    """Returns the submission's axes by name. One of its own replaces the one that all have."""
    names = [competitor.name for competitor in base.competitors]
    # An axis may also name a submission as --submissions does.
    aliases = dict(zip(dict.fromkeys(config.submissions), names, strict=True))
    aliases |= {name: name for name in names}
    own: dict[str, Axis] = {}
    for axis in config.axes:
        if axis.submission is not None and axis.submission not in aliases:
            raise unknown_name("submission in --grid", axis.submission, names)
        if aliases.get(axis.submission or "") == submission:
            if axis.name in own:
                raise InputError(f"--grid has two axes {axis.name} for {submission}. Keep one.")
            own[axis.name] = axis
    return {axis.name: axis for axis in config.axes if axis.submission is None} | own


def _counted(axis: Axis) -> Axis:
    whole = axis.in_whole_numbers()
    wrong: Sequence[Any] = [v for v in whole.values if type(v) is not int or not 0 < v <= MAX_STEPS]
    if wrong:
        raise InputError(
            f"{axis.name} in --grid has the value {wrong[0]!r:.100}. Use whole numbers from 1 to "
            f"{MAX_STEPS:,}."
        )
    return whole
