"""From trials to one time for each submission and workload: first hit, best trial, median study."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .targets import Target
from .trials import Pool, Trial, natural_order

UNITS = ("seconds", "steps")


class Outcome(NamedTuple):
    trial: Trial
    # The row that reached the target within the budget, if any did.
    hit_row: int | None
    # The row that reached it too late.
    late_row: int | None
    # The row with the best validation value. None if all are NaN.
    best_row: int | None

    def cost(self, unit: str) -> float:
        """Seconds or steps to the target: inf for a miss, NaN for a log without steps."""
        if self.hit_row is None:
            return math.inf
        log = self.trial.log
        return float((log.seconds if unit == "seconds" else log.steps)[self.hit_row])

    @property
    def best_value(self) -> float:
        return math.nan if self.best_row is None else float(self.trial.log.values[self.best_row])


def outcome(trial: Trial, target: Target) -> Outcome:
    row = target.first_hit(trial.log)
    late = row is not None and not target.within_budget(trial.log, row)
    return Outcome(trial, None if late else row, row if late else None, target.best_row(trial.log))


@dataclasses.dataclass(frozen=True)
class Cell:
    """The studies of one submission on one workload. Each has at least one readable trial."""

    target: Target
    studies: Mapping[str, Sequence[Outcome]]

    def _shortfall(self, result: Outcome) -> float:
        """Orders misses by how close they came. It chooses what is shown, never a time."""
        if result.best_row is None:
            return math.inf
        return -result.best_value if self.target.higher_is_better else result.best_value

    def winners(self, unit: str, rule: str) -> list[Outcome]:
        """Each study's best trial.

        The published leaderboard takes the trial that needed the fewest evaluations, and the
        written rules take the fastest.
        """

        def order(result: Outcome) -> tuple[float, ...]:
            if result.hit_row is None:
                return math.inf, math.inf, self._shortfall(result)
            return result.hit_row if rule == "leaderboard" else 0, result.cost(unit)

        return [min(results, key=order) for results in self.studies.values()]

    def costs(self, unit: str, rule: str) -> list[float]:
        return [winner.cost(unit) for winner in self.winners(unit, rule)]

    def median(self, unit: str, rule: str) -> float:
        costs = self.costs(unit, rule)
        return math.nan if any(map(math.isnan, costs)) else statistics.median(costs)

    def typical(self, unit: str, rule: str) -> Outcome:
        """The winner of the median study, or of the slower of the middle two."""
        ranked = sorted(self.winners(unit, rule), key=lambda r: (r.cost(unit), self._shortfall(r)))
        return ranked[len(ranked) // 2]


def cells(pool: Pool, targets: Mapping[str, Target]) -> dict[tuple[str, str], Cell]:
    """By submission and workload. A pair without a readable trial has no entry."""
    grouped: dict[tuple[str, str], dict[str, list[Outcome]]] = {}
    for trial in sorted(pool.trials, key=lambda trial: natural_order(trial.study)):
        studies = grouped.setdefault((trial.submission, trial.workload), {})
        studies.setdefault(trial.study, []).append(outcome(trial, targets[trial.workload]))
    return {key: Cell(targets[key[1]], studies) for key, studies in sorted(grouped.items())}
