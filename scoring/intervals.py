"""Confidence intervals for means over a few seeds."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from .bootstrap import CONFIDENCE


class Estimate(NamedTuple):
    """A mean and its interval. The ends are NaN if the values cannot give one."""

    mean: float
    low: float = math.nan
    high: float = math.nan

    @property
    def has_interval(self) -> bool:
        return math.isfinite(self.low)

    def excludes(self, value: float) -> bool:
        return value < self.low or value > self.high


def of_mean(values: np.ndarray) -> Estimate:
    """Returns Student's interval. For a paired one, pass the differences on each seed."""
    with np.errstate(all="ignore"):
        mean, count = float(np.mean(values)), len(values)
        if count < 2 or not math.isfinite(mean):
            return Estimate(mean)
        error = float(np.std(values, ddof=1)) / math.sqrt(count)
    half = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * error
    return Estimate(mean, mean - half, mean + half)
