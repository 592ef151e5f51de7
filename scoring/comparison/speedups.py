"""Reading a speed-up off AdamW's ladder: the length at which tuned AdamW reaches the same loss.

Everything is computed in doublings of the run's length, where errors are about symmetric.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import stdtrit

from algorithmic_efficiency.results.tuned import TunedRun, WorkloadRuns

from ..bootstrap import CONFIDENCE

# The reruns show the noise of the seeds, but not that of the search, which another tuning seed
# would end elsewhere. This allows for that: a standard deviation of 4% on each workload.
TUNING_DEVIATION = math.log2(1.04)

Bound = Literal["", "at least", "at most"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Speedup:
    """How many times as many examples AdamW needs. All is NaN if its ladder does not tell."""

    value: float
    # 0 or infinite where the interval reaches past the ladder.
    low: float
    high: float
    # Not empty if the loss, or that on one of the workloads, lies beyond the ladder.
    bound: Bound = ""
    # Of the logarithm to base 2, from the seeds alone, and its degrees of freedom.
    seed_variance: float = 0.0
    freedom: int = 1

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.value)


UNKNOWN = Speedup(value=math.nan, low=math.nan, high=math.nan)


def usable_rungs(ladder: WorkloadRuns) -> list[TunedRun]:
    """Returns the lengths around the comparison's own, as far as AdamW improves with each."""
    rungs = sorted(ladder.runs, key=lambda run: run.steps)
    means = [run.mean_loss(ladder.sign) for run in rungs]
    first = last = rungs.index(ladder.runs[0])
    while first > 0 and means[first] < means[first - 1] < math.inf:
        first -= 1
    while last + 1 < len(rungs) and means[last + 1] < means[last] < math.inf:
        last += 1
    return rungs[first : last + 1]


def on_workload(run: TunedRun, ladder: WorkloadRuns) -> Speedup:
    """Returns the speed-up, with an interval in which each seed is paired with AdamW's."""
    rungs = usable_rungs(ladder)
    if len(rungs) < 2:
        return UNKNOWN
    # A submission with larger batches, or with several in a step, is charged for them.
    doublings = np.log2([rung.examples / run.examples for rung in rungs])
    table, own = np.array([r.losses(ladder.sign) for r in rungs]), np.array(run.losses(ladder.sign))
    means, mean = table.mean(axis=1), float(own.mean())
    shortest, longest = float(doublings[0]), float(doublings[-1])
    if math.isinf(mean):
        return Speedup(value=2**shortest, low=0.0, high=2**shortest, bound="at most")

    inside = float(np.clip(mean, means[-1], means[0]))
    place = longest if mean < inside else float(PchipInterpolator(-means, doublings)(-inside))
    slope = float(np.interp(place, doublings, np.gradient(doublings, means)))
    luck = [np.interp(place, doublings, by_rung) for by_rung in (table - means[:, None]).T]
    variance = float(np.var(slope * (own - luck), ddof=1)) / len(own)
    half = _half_width([variance], [len(own) - 1])
    # Past the ladder's end, its last slope only serves to tell whether the loss is clearly past it.
    centre = place + slope * (mean - inside)
    return Speedup(
        value=2**place,
        low=0.0 if centre - half < shortest else 2 ** min(centre - half, longest),
        high=math.inf if centre + half > longest else 2 ** max(centre + half, shortest),
        bound="at least" if mean < inside else "at most" if mean > inside else "",
        seed_variance=variance,
        freedom=len(own) - 1,
    )


def overall(speedups: Sequence[Speedup]) -> Speedup:
    """Returns the geometric mean. A workload beyond the ladder counts as the ladder's end."""
    if len(speedups) == 1:
        return speedups[0]
    if not all(speedup.is_known for speedup in speedups):
        return UNKNOWN
    centre = float(np.mean([math.log2(speedup.value) for speedup in speedups]))
    # Far beyond the ladder, the seeds no longer move the value that is counted.
    variances = [0.0 if s.value in (s.low, s.high) else s.seed_variance for s in speedups]
    half = _half_width(variances, [speedup.freedom for speedup in speedups])
    bounds = {speedup.bound for speedup in speedups} - {""}
    return Speedup(
        value=2**centre,
        low=2 ** (centre - half),
        high=2 ** (centre + half),
        bound=bounds.pop() if len(bounds) == 1 else "",
    )


def _half_width(variances: Sequence[float], freedoms: Sequence[int]) -> float:
    """Returns half the interval of the mean over workloads, by Welch and Satterthwaite's rule."""
    total = sum(variances) + len(variances) * TUNING_DEVIATION**2
    spread = sum(v**2 / freedom for v, freedom in zip(variances, freedoms, strict=True))
    freedom = total**2 / max(spread, 1e-30)
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(total) / len(variances)
