"""From times to scores: held-out rules, ratios, performance profiles and speed-ups.

Times have the shape (..., submissions, workloads), with inf for a miss or for no data. Leading axes
are independent pools, which is how the bootstrap scores many at once.
"""

import math
from collections.abc import Sequence

import numpy as np

MAX_RATIO = 4
GRID_POINTS = 100


def taus() -> np.ndarray:
    return np.linspace(1, MAX_RATIO, GRID_POINTS)


def ratios(times: np.ndarray, bases: Sequence[int] = ()) -> np.ndarray:
    """Returns each time divided by the best submission's, for the scored workloads.

    The last `len(bases)` columns are held-out variants, and `bases` holds the column that each
    can cancel. Where there are variants, the rules also cancel a ratio above the maximum.
    """
    count = times.shape[-1] - len(bases)
    if bases:
        times = times.copy()
        times[..., count:][np.isinf(times[..., list(bases)])] = np.inf
        times[times > MAX_RATIO * times.min(axis=-2, keepdims=True)] = np.inf
        for variant, base in enumerate(bases, start=count):
            times[..., base][np.isinf(times[..., variant])] = np.inf
        times = times[..., :count]
    best = times.min(axis=-2, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.isinf(times), np.inf, np.where(times == best, 1.0, times / best))


def profile(ratio: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Returns the share of workloads within each factor in `at` of the best."""
    return (ratio[..., None] <= at).mean(axis=-2)


def scores(ratio: np.ndarray, integral: str) -> np.ndarray:
    """Returns the area under the profile, scaled to [0, 1]."""
    if integral == "exact":
        credit = np.maximum(0, MAX_RATIO - ratio) / (MAX_RATIO - 1)
        # Sorted, so that the same ratios on different workloads tie to the last bit.
        return np.sort(credit, axis=-1).mean(axis=-1)
    # The trapezoid rule gives a workload every interval after the first point that counts it, and
    # half of the one before. Counting in halves keeps ties exact.
    whole = 2 * (GRID_POINTS - 1)
    halves = np.clip(whole + 1 - 2 * np.searchsorted(taus(), ratio), 0, whole)
    return halves.sum(axis=-1) / (whole * ratio.shape[-1])


def time_ratio(time: float, baseline: float, budget: float | None) -> float:
    """Returns time / baseline on one workload. A miss costs the budget + 1, or NaN without one."""
    if time == baseline:
        return 1.0
    penalty = budget + 1 if budget else math.nan
    time, baseline = (penalty if math.isinf(value) else value for value in (time, baseline))
    return time / baseline if time and baseline else math.nan
