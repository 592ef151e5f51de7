"""Every optimizer of a comparison, with its speed-ups and its costs."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Iterable

from algorithmic_efficiency.config import values
from algorithmic_efficiency.results.tuned import Compared, TunedRun, TunedSubmission

from . import speedups
from .speedups import Speedup

ALL = "all"


@dataclasses.dataclass(frozen=True, eq=False)
class Standing:
    results: TunedSubmission
    baseline: TunedSubmission

    @property
    def name(self) -> str:
        return self.results.name

    @property
    def runs(self) -> dict[str, TunedRun]:
        """By workload."""
        return {name: self.results.workloads[name].runs[0] for name in self.baseline.workloads}

    @property
    def is_tuned(self) -> bool:
        return any(run.trials for run in self.runs.values())

    @functools.cached_property
    def speedups(self) -> dict[str, Speedup]:
        """By workload, and under `ALL`."""
        if self.results is self.baseline:
            return dict.fromkeys([*self.runs, ALL], Speedup(value=1.0, low=1.0, high=1.0))
        ladders = self.baseline.workloads
        own = {name: speedups.on_workload(run, ladders[name]) for name, run in self.runs.items()}
        return own | {ALL: speedups.overall(list(own.values()))}

    def ratio(self, workload: str, cost: str) -> float:
        """Returns a run's cost over the baseline's, or NaN. For `ALL`, the geometric mean."""
        if workload == ALL:
            return _geometric_mean(self.ratio(name, cost) for name in self.runs)
        own, usual = (
            getattr(r, cost)
            for r in (self.runs[workload], self.baseline.workloads[workload].runs[0])
        )
        return own / usual if own is not None and usual else math.nan


@dataclasses.dataclass(frozen=True, eq=False)
class Board:
    compared: Compared

    @functools.cached_property
    def asked(self) -> list[Standing]:
        return [Standing(results, self.compared.baseline) for results in self.compared.submissions]

    @functools.cached_property
    def ranking(self) -> list[Standing]:
        """All that have results, the fastest first."""
        compared = self.compared
        names = {standing.name for standing in self.asked}
        others = [one for one in (compared.baseline, *compared.rivals) if one.name not in names]
        everyone = [*self.asked, *(Standing(results, compared.baseline) for results in others)]
        known = [standing for standing in everyone if standing.speedups[ALL].is_known]
        ranked = sorted(known, key=lambda standing: -standing.speedups[ALL].value)
        return ranked + [standing for standing in everyone if standing not in known]

    @property
    def workloads(self) -> list[str]:
        return list(self.compared.baseline.workloads)


def edges(run: TunedRun) -> dict[str, str]:
    """Returns "lowest" or "highest" for each value that the search chose and did not get beyond."""
    tried = [run.start | trial.changes for trial in run.trials if trial.steps == run.steps]
    found = {}
    for name, value in run.changes.items():
        numbers = {point[name] for point in tried if values.is_number(point.get(name))}
        if len(numbers) > 1 and value != 0 and value in (min(numbers), max(numbers)):
            found[name] = "highest" if value == max(numbers) else "lowest"
    return found


def _geometric_mean(ratios: Iterable[float]) -> float:
    given = list(ratios)
    if any(map(math.isnan, given)):
        return math.nan
    return statistics.geometric_mean(given) if all(given) else 0.0
