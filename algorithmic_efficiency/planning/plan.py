"""A plan: each submission's needs on each workload, and the figures that follow from them."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from algorithmic_efficiency.config.plan import PlanConfig
from algorithmic_efficiency.memory.child import Failure
from algorithmic_efficiency.memory.job import GIB, Estimate, usable_bytes
from algorithmic_efficiency.planning import datasets
from algorithmic_efficiency.planning.timing import Timing
from algorithmic_efficiency.study.plan import StudyPlan
from algorithmic_efficiency.training.resolved_rules import ResolvedRules

# On top of the timed pace, for waits for data and for steps that are slow and rare.
_MARGIN = 1.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """One submission on one workload."""

    submission: str
    # Without --budget_scale.
    rules: ResolvedRules
    trials_per_study: int
    memory: Estimate | Failure
    # None if no step was to be timed.
    timing: Timing | Failure | None = None

    @property
    def estimate(self) -> Estimate | None:
        return self.memory if isinstance(self.memory, Estimate) else None

    @property
    def step_s(self) -> float | None:
        return self.timing.step_s if isinstance(self.timing, Timing) else None

    @property
    def needed_scale(self) -> float | None:
        """The factor on the budget with which the timed pace just reaches the step hint."""
        goal = self.rules.goal
        if self.step_s is None or goal.budget.counts_steps:
            return None
        return self.step_s * goal.step_hint / goal.budget_s


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    config: PlanConfig
    study: StudyPlan
    device_bytes: float
    entries: Sequence[Entry]

    @property
    def limit_bytes(self) -> int:
        return usable_bytes(self.device_bytes)

    @functools.cached_property
    def suggested_scale(self) -> float | None:
        """The --budget_scale for this hardware, or None if there is nothing to go by."""
        if any(entry.rules.budget.counts_steps for entry in self.entries):
            return None
        if needed := [entry.needed_scale for entry in self.entries if entry.needed_scale]:
            return max(1, math.ceil(10 * _MARGIN * max(needed)) / 10)
        if self.config.device == "cpu":
            return None
        official_devices, _ = self.entries[0].rules.version.hardware
        return max(1, math.ceil(10 * official_devices / self.config.devices) / 10)

    @property
    def budget_scale(self) -> float:
        return self.config.budget_scale or self.suggested_scale or 1

    def fits(self, entry: Entry) -> bool | None:
        """Returns None if there is no estimate."""
        return None if entry.estimate is None else entry.estimate.peak_bytes <= self.limit_bytes

    def trials(self, entry: Entry) -> int:
        return entry.trials_per_study * self.study.num_studies

    def trial_hours(self, entry: Entry) -> float | None:
        """Returns one trial's whole budget, or None if that is in steps that were not timed."""
        budget = entry.rules.budget
        if not budget.counts_steps:
            return budget.seconds * self.budget_scale / 3600
        return None if entry.step_s is None else budget.steps * entry.step_s / 3600

    def worst_case_hours(self, entry: Entry) -> float | None:
        hours = self.trial_hours(entry)
        return None if hours is None else hours * self.trials(entry)

    def checkpoints_gb(self, entry: Entry) -> float | None:
        """Returns the disk for the one checkpoint that a study keeps of each trial."""
        found = entry.estimate
        return None if found is None else found.state_bytes * self.trials(entry) / 1e9

    def problem(self, entry: Entry) -> str | None:
        """Returns why the entry does not fit, or lacks a figure."""
        if isinstance(entry.memory, Failure):
            return f"No estimate. {entry.memory.reason}"
        if not self.fits(entry):
            advice = "" if self.config.micro_batches == "auto" else " Or try --micro_batches=auto."
            return entry.memory.describe_excess(self.limit_bytes) + advice
        return f"Not timed. {entry.timing.reason}" if isinstance(entry.timing, Failure) else None

    def rows(self) -> list[dict[str, Any]]:
        """Returns the rows of the CSV file. None stands for a figure that is not known."""
        return [self._row(entry) for entry in self.entries]

    def _row(self, entry: Entry) -> dict[str, Any]:
        def gib(owner: object, name: str) -> float | None:
            size = getattr(owner, name, None)
            return None if size is None else size / GIB

        spec, found = entry.rules.spec, entry.estimate
        data = datasets.of(spec)
        row = {
            "submission": entry.submission,
            "workload": spec.name,
            "batch_size": found and found.batch_size,
            "micro_batches": found and found.micro_batches,
            "peak_gib": gib(found, "peak_bytes"),
            "fits": self.fits(entry),
            "training_gib": gib(found, "training_bytes"),
            "evaluation_gib": gib(found, "evaluation_bytes"),
            "state_gib": gib(found, "state_bytes"),
            "trials": self.trials(entry),
            "budget_scale": self.budget_scale,
            "worst_case_hours": self.worst_case_hours(entry),
            "checkpoints_gb": self.checkpoints_gb(entry),
            "dataset": spec.dataset,
            "origin": data and data.origin,
            "download_gb": data and data.download_gb,
            "disk_gb": data and data.kept_gb,
            "measured_step_s": entry.step_s,
            "measured_peak_gib": gib(entry.timing, "peak_bytes"),
            "problem": self.problem(entry),
        }
        return {k: float(f"{v:.5g}") if isinstance(v, float) else v for k, v in row.items()}
