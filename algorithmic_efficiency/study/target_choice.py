"""Choosing a target and a budget from the validation curves of baselines.

A *level* here is a validation value times the goal's sign, so that higher is always better.
"""

import dataclasses
import decimal
import math
import statistics
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from algorithmic_efficiency.rules import Goal

# In a calibrated budget.
EVALUATIONS = 40
# As shares of the budget: by when every run must have reached the target, how far that deadline
# may move forward, and before when a typical hit makes the budget too long.
DEADLINE, _EARLIEST_DEADLINE, TOO_EARLY = 2 / 3, 1 / 4, 1 / 3
# Of one baseline's steps to the target: their standard deviation over their mean.
_MAX_SPREAD = 0.15
_DIGITS = 4


class Curve(NamedTuple):
    """The evaluations of one run."""

    # Gives the metric's direction. Its target is not used.
    goal: Goal
    steps: np.ndarray
    values: np.ndarray

    def best_level_by(self, step: float) -> float:
        """Returns the best level up to that step, or -inf if there is none."""
        levels = self.goal.sign * self.values[self.steps <= step]
        return float(np.fmax.reduce(levels, initial=-math.inf))

    def steps_to(self, level: float) -> float:
        """Returns the steps that this run would score if `level` were the target."""
        goal = dataclasses.replace(self.goal, validation_target=self.goal.sign * level)
        return float(self.steps[goal.meets_target(self.values)].min(initial=math.inf))


def round_budget(steps: float) -> int:
    """Rounds up to a whole number of evaluation periods."""
    return EVALUATIONS * math.ceil(steps / EVALUATIONS)


def shorter_budget(typical_steps: float) -> int:
    """Returns a budget of about twice `typical_steps`."""
    period = math.ceil(2 * typical_steps / EVALUATIONS)
    # A public submission crashes where its 2% of warm-up is a whole number of quarter periods.
    while period > 4 and math.ceil(0.02 * (period * EVALUATIONS)) % math.ceil(period / 4) == 0:
        period += 1
    return period * EVALUATIONS


def choose_level(finalists: Collection[Sequence[Curve]], budget: int) -> float | None:
    """Returns the target's level, or None if some run does not improve on an untrained model.

    Where curves have flattened, noise decides when they cross a value. So the deadline moves
    forward until each finalist's seeds agree on the steps. If they never do, it stays.
    """
    reruns = [curve for curves in finalists for curve in curves]
    untrained = max(curve.best_level_by(1) for curve in reruns)
    latest, earliest = (int(share * EVALUATIONS) for share in (DEADLINE, _EARLIEST_DEADLINE))
    deadlines = (n * budget / EVALUATIONS for n in range(latest, earliest - 1, -1))
    levels = [level for step in deadlines if (level := reached_by_all(reruns, step)) > untrained]

    def seeds_agree(level: float) -> bool:
        steps = ([curve.steps_to(level) for curve in curves] for curves in finalists)
        return all(statistics.stdev(own) <= _MAX_SPREAD * statistics.mean(own) for own in steps)

    return next(filter(seeds_agree, levels), levels[0]) if levels else None


def reached_by_all(curves: Sequence[Curve], step: float) -> float:
    """Returns the best level that every curve has passed by `step`, rounded down to four digits.

    It is never equal to a curve's own value, since a run stops only beyond its target.
    """
    level = min(curve.best_level_by(step) for curve in curves)
    if not math.isfinite(level):
        return level
    context = decimal.Context(prec=_DIGITS, rounding=decimal.ROUND_FLOOR)
    rounded = context.create_decimal(repr(level))
    return float(rounded if float(rounded) < level else context.next_minus(rounded))
