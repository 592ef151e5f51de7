"""Turns trials into one time for each submission and workload: best trial, then median study."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from algorithmic_efficiency.results.trial_folders import natural_order
from algorithmic_efficiency.rules import Budget, Goal

from .trials import Pool, Trial


class Outcome(NamedTuple):
    """How one trial did, as rows of its evaluation log."""

    trial: Trial
    budget: Budget
    # The row that reached the target within the budget, if any did.
    reached_row: int | None
    # The row that reached it too late.
    late_row: int | None
    # The row with the best validation value. None if all are NaN.
    best_row: int | None

    def cost(self, unit: str) -> float:
        """Returns the seconds or steps to the target: inf for a miss, NaN if they are unknown."""
        if self.reached_row is None:
            return math.inf
        log = self.trial.log
        return float((log.seconds if unit == "seconds" else log.steps)[self.reached_row])

    @property
    def is_unfinished(self) -> bool:
        """Whether the trial could still reach the target if it were continued."""
        log = self.trial.log
        is_open = self.reached_row is None and self.late_row is None
        is_spent = self.trial.has_evaluations and self.budget.is_spent(
            log.seconds[-1], log.steps[-1]
        )
        return is_open and not is_spent and self.trial.cut_short_by is not None

    @property
    def best_value(self) -> float:
        return math.nan if self.best_row is None else float(self.trial.log.values[self.best_row])


def outcome(trial: Trial, goal: Goal, budget: Budget) -> Outcome:
    """Returns the first evaluation that met the target, within the budget or not, and the best."""
    if not trial.has_evaluations:
        return Outcome(trial, budget, None, None, None)
    log = trial.log
    best = int(np.fmax(goal.sign * log.values, -np.inf).argmax())
    best_row = None if math.isnan(log.values[best]) else best
    meets = goal.meets_target(log.values) & ~np.isnan(log.seconds)
    if not meets.any():
        return Outcome(trial, budget, None, None, best_row)
    row = int(meets.argmax())
    if budget.covers(log.seconds[row], log.steps[row]):
        return Outcome(trial, budget, row, None, best_row)
    return Outcome(trial, budget, None, row, best_row)


@dataclasses.dataclass(frozen=True)
class WorkloadResult:
    """The studies of one submission on one workload. Each has at least one trial."""

    goal: Goal
    studies: Mapping[str, Sequence[Outcome]]
    # By unit and rule. The tables ask for the same ones many times.
    _best: dict[tuple[str, str], list[Outcome]] = dataclasses.field(default_factory=dict)

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for outcomes in self.studies.values() for outcome in outcomes]

    @property
    def seeds(self) -> list[int | None]:
        """The seed of each study's first trial. `algoeff study` gives all submissions the same."""
        return [
            min((o.trial for o in study), key=lambda trial: natural_order(trial.name)).record.seed
            for study in self.studies.values()
        ]

    @property
    def studies_reached(self) -> int:
        """The number of studies in which a trial reached the target."""
        return sum(any(o.reached_row is not None for o in study) for study in self.studies.values())

    @property
    def is_unfinished(self) -> bool:
        """Whether the median is a miss only because of trials that could be continued."""
        possible = sum(
            any(o.reached_row is not None or o.is_unfinished for o in study)
            for study in self.studies.values()
        )
        return self.studies_reached <= len(self.studies) / 2 < possible

    def _shortfall(self, result: Outcome) -> float:
        """Orders misses by how close they came. It chooses what is shown, never a time."""
        if result.best_row is None:
            return math.inf
        return -self.goal.sign * result.best_value

    def best_trials(self, unit: str, rule: str) -> list[Outcome]:
        """Returns each study's best trial.

        The published leaderboard takes the trial that needed the fewest evaluations, and the
        written rules take the fastest.
        """

        def order(result: Outcome) -> tuple[float, ...]:
            if result.reached_row is None:
                return math.inf, math.inf, self._shortfall(result)
            return result.reached_row if rule == "leaderboard" else 0, result.cost(unit)

        if (unit, rule) not in self._best:
            self._best[unit, rule] = [min(results, key=order) for results in self.studies.values()]
        return self._best[unit, rule]

    def costs(self, unit: str, rule: str) -> list[float]:
        return [best.cost(unit) for best in self.best_trials(unit, rule)]

    def median(self, unit: str, rule: str) -> float:
        costs = self.costs(unit, rule)
        return math.nan if any(map(math.isnan, costs)) else statistics.median(costs)

    def median_trial(self, unit: str, rule: str) -> Outcome:
        """Returns the best trial of the median study, or of the slower of the middle two."""
        ranked = sorted(
            self.best_trials(unit, rule), key=lambda r: (r.cost(unit), self._shortfall(r))
        )
        return ranked[len(ranked) // 2]


def workload_results(
    pool: Pool, goals: Mapping[str, Goal], budgets: Mapping[Trial, Budget]
) -> dict[tuple[str, str], WorkloadResult]:
    """Returns the results by submission and workload, for each pair that has a trial."""
    grouped: dict[tuple[str, str], dict[str, list[Outcome]]] = {}
    for trial in sorted(pool.trials, key=lambda trial: natural_order(trial.study)):
        studies = grouped.setdefault((trial.submission, trial.workload), {})
        result = outcome(trial, goals[trial.workload], budgets[trial])
        studies.setdefault(trial.study, []).append(result)
    return {key: WorkloadResult(goals[key[1]], studies) for key, studies in sorted(grouped.items())}
