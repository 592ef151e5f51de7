"""The points of a grid with what each has reached, and which of them are best."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from algorithmic_efficiency.config.values import is_number, key_of, varying

from .. import intervals
from ..intervals import Estimate


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Point:
    submission: str
    # Its value on each axis that is a batch size, a number of steps or a model option. Points are
    # only ranked against those under the same conditions.
    conditions: Mapping[str, Any]
    # Its value on each of its submission's other axes.
    hparams: Mapping[str, Any]
    # The rest has an entry for each seed.
    folders: Sequence[str]
    # The metric at the end. Infinitely bad for a trial that diverged, and NaN for one that has
    # failed or is not finished.
    finals: np.ndarray

    @property
    def coordinates(self) -> dict[str, Any]:
        return {**self.conditions, **self.hparams}

    @property
    def is_complete(self) -> bool:
        return not np.isnan(self.finals).any()

    @property
    def diverged(self) -> int:
        return int(np.isinf(self.finals).sum())

    @functools.cached_property
    def estimate(self) -> Estimate:
        return intervals.of_mean(self.finals)

    def minus(self, other: "Point") -> Estimate:
        """Returns the difference between the two, paired by seed."""
        with np.errstate(invalid="ignore"):
            return intervals.of_mean(self.finals - other.finals)


class Edge(NamedTuple):
    axis: str
    # "lowest" or "highest".
    side: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Best:
    """One submission under one set of conditions."""

    rivals: Sequence[Point]
    # None if every point has diverged or is incomplete.
    point: Point | None
    edges: Sequence[Edge]

    @property
    def submission(self) -> str:
        return self.rivals[0].submission

    @property
    def conditions(self) -> Mapping[str, Any]:
        return self.rivals[0].conditions


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkloadGrid:
    """All points on one workload."""

    workload: str
    # A column of the logs, such as validation/loss.
    metric: str
    # 1 or -1. Multiplied by this, a better value is a larger one.
    sign: int
    # The metric after one step, which is about that of the untrained model.
    untrained: float
    points: Sequence[Point]

    @property
    def submissions(self) -> list[str]:
        return list(dict.fromkeys(point.submission for point in self.points))

    @functools.cached_property
    def conditions(self) -> list[str]:
        """The conditions in which points differ."""
        return varying(point.conditions for point in self.points)

    @functools.cached_property
    def hyperparameters(self) -> list[str]:
        """Those in which some submission's points differ, with the learning rate first."""
        names = (
            name
            for submission in self.submissions
            for name in varying(p.hparams for p in self.points if p.submission == submission)
        )
        return sorted(dict.fromkeys(names), key=lambda name: name != "learning_rate")

    @functools.cached_property
    def bests(self) -> list[Best]:
        found = []
        for submission in self.submissions:
            own = [point for point in self.points if point.submission == submission]
            for rivals in grouped(own, self.conditions):
                best = self.best_of(rivals)
                edges = _edges(best, rivals) if best else []
                found.append(Best(rivals=rivals, point=best, edges=edges))
        return found

    def best_of(self, points: Iterable[Point]) -> Point | None:
        """Returns the point with the best mean, out of those that finished on every seed."""
        finite = (point for point in points if math.isfinite(point.estimate.mean))
        return max(finite, key=lambda point: self.sign * point.estimate.mean, default=None)

    def is_off_the_chart(self, point: Point) -> bool:
        """Returns whether the point ends worse than the untrained model, on any seed."""
        return bool((self.sign * point.finals < self.sign * self.untrained).any())

    def idle_axes(self, submission: str) -> list[str]:
        """Returns the axes along which the submission's results are the same to the last bit."""
        own = [p for p in self.points if p.submission == submission and np.isfinite(p.finals).all()]
        axes, idle = varying(point.coordinates for point in own), []
        for axis in axes:
            lines = [line for line in grouped(own, [a for a in axes if a != axis]) if line[1:]]
            if lines and all((p.finals == line[0].finals).all() for line in lines for p in line):
                idle.append(axis)
        return idle

    def baseline_for(self, best: Best) -> Point | None:
        """Returns the first submission's best point under the same conditions, for any other."""
        first = self.submissions[0]
        same = (b for b in self.bests if b.submission == first and b.conditions == best.conditions)
        return next((b.point for b in same), None) if best.submission != first else None


def grouped(points: Iterable[Point], axes: Sequence[str]) -> list[list[Point]]:
    """Returns the points that agree on these axes together, in the order of the grid."""
    groups: dict[tuple[str, ...], list[Point]] = {}
    for point in points:
        key = tuple(key_of(point.coordinates.get(axis)) for axis in axes)
        groups.setdefault(key, []).append(point)
    return list(groups.values())


def _edges(best: Point, rivals: Sequence[Point]) -> list[Edge]:
    found = []
    for axis in varying(point.hparams for point in rivals):
        own = best.hparams[axis]
        tried = [p.hparams[axis] for p in rivals if is_number(p.hparams[axis])]
        # Nothing lies below a weight decay of 0.
        if is_number(own) and own != 0 and own in (min(tried), max(tried)):
            found.append(Edge(axis, "highest" if own == max(tried) else "lowest"))
    return found
