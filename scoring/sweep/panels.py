"""The parts that a sweep's figures are built from: panels, axes for a grid's values, and bands."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from algorithmic_efficiency.config.values import is_number, key_of

from .. import drawing
from ..charts import Style
from . import wording
from .points import Point, WorkloadGrid

MAX_PANELS = 12
_MAX_TICKS = 7


class Scale:
    """Where the values of one axis of the grid lie in a figure."""

    def __init__(self, given: Iterable[Any]) -> None:
        self.values = list({key_of(value): value for value in given}.values())
        self.is_numeric = all(map(is_number, self.values))
        if self.is_numeric:
            self.values.sort()
        self.is_log = self.is_numeric and 0 < 3 * self.values[0] <= self.values[-1]
        gaps = np.diff(self.values) if self.is_numeric else np.ones(1)
        # Values such as 0, 0.001 and 0.1, or 0.9, 0.99 and 0.999, suit neither scale.
        is_even = len(gaps) > 0 and gaps.max() <= 5 * gaps.min()
        self._is_by_rank = not (self.is_numeric and (self.is_log or is_even))
        self._ranks = {key_of(value): rank for rank, value in enumerate(self.values)}

    def rank(self, value: Any) -> int:
        return self._ranks[key_of(value)]

    def position(self, value: Any) -> float:
        return self.rank(value) if self._is_by_rank else value

    def apply(self, panel: Axes, direction: str) -> None:
        """Gives the panel's "x" or "y" axis this scale, with ticks at the grid's values."""
        axis = panel.xaxis if direction == "x" else panel.yaxis
        low, high = self.position(self.values[0]), self.position(self.values[-1])
        if self.is_log:
            margin = (high / low) ** 0.06
            panel.set(
                **{f"{direction}scale": "log", f"{direction}lim": (low / margin, high * margin)}
            )
        else:
            margin = 0.06 * (high - low) or 1
            panel.set(**{f"{direction}lim": (low - margin, high + margin)})
        shown = self.thinned(panel, direction)
        axis.set_ticks(list(map(self.position, shown)), [tick(value) for value in shown])
        axis.set_minor_locator(NullLocator())

    def thinned(self, panel: Axes, direction: str) -> list[Any]:
        """Returns as many of the values as have room for a label."""
        room = _MAX_TICKS * 2
        if direction == "x":
            longest = max(len(tick(value)) for value in self.values)
            room = int(panel.get_position().width * drawing.WIDTH_IN / (0.075 * longest + 0.08))
        return self.values[:: math.ceil(len(self.values) / max(room, 2))]


def tick(value: Any) -> str:
    return drawing.label(wording.value(value))


def metric_limits(grid: WorkloadGrid, shown: Iterable[float]) -> tuple[float, float] | None:
    return limits_of(shown, grid.sign, grid.untrained)


def limits_of(shown: Iterable[float], sign: int, untrained: float) -> tuple[float, float] | None:
    """Returns the best and the worst value to show. Worse than untrained is off the chart."""
    levels = [sign * value for value in shown if math.isfinite(value)]
    if not levels:
        return None
    best, worst = max(levels), min(levels)
    if sign * untrained < best:
        worst = max(worst, sign * untrained)
    return sign * best, sign * worst


def is_wide(limits: tuple[float, float]) -> bool:
    """Returns whether a loss spans so much that only a log scale shows its best values apart."""
    best, worst = limits
    return 0 < 4 * best < worst


def set_metric_axis(panel: Axes, limits: tuple[float, float] | None) -> None:
    if limits is None:
        return
    low, high = sorted(limits)
    if is_wide(limits):
        margin = (high / low) ** 0.06
        panel.set(yscale="log", ylim=(low / margin, high * margin))
        steps = (1, 2, 5) if high < 300 * low else (1,)
        panel.yaxis.set_major_locator(LogLocator(subs=steps))
        panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        panel.yaxis.set_minor_formatter(NullFormatter())
    else:
        margin = 0.06 * (high - low) or 0.05 * abs(low) or 1
        panel.set_ylim(low - margin, high + margin)
        panel.ticklabel_format(axis="y", useOffset=False)


def draw_band(
    panel: Axes, grid: WorkloadGrid, x: Sequence[float], points: Sequence[Point], style: Style
) -> None:
    """Draws the means and the range of the seeds."""
    finals = np.array([point.finals for point in points])
    finals[~np.isfinite(finals).all(axis=1)] = np.nan
    colour = style["color"]
    low, high = finals.min(axis=1), finals.max(axis=1)
    panel.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    # A band needs two neighbours.
    known = np.pad(np.isfinite(low), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]
    panel.vlines(np.array(x)[alone], low[alone], high[alone], color=colour, alpha=0.3, linewidth=5)
    panel.plot(x, finals.mean(axis=1), marker="o", markersize=3.5, linewidth=1.5, **style)


def is_beyond(grid: WorkloadGrid, point: Point, limits: tuple[float, float] | None) -> bool:
    """Returns whether the point's mean is finite, but worse than all that the figure shows."""
    mean = point.estimate.mean
    return limits is not None and math.isfinite(mean) and grid.sign * (mean - limits[1]) < -1e-12


def mark_lost(
    panel: Axes,
    grid: WorkloadGrid,
    x: Sequence[float],
    points: Sequence[Point],
    limits: tuple[float, float] | None,
    style: Style,
    inset: float,
) -> None:
    """Marks points that diverged or are off the chart. Each line has an `inset` from 0 to 1."""
    depth = 0.03 + 0.28 * inset
    level, arrow = (1 - depth, "^") if grid.sign < 0 else (depth, "v")
    for at, point in zip(x, points, strict=True):
        if point.diverged or is_beyond(grid, point, limits):
            marker, where = "x" if point.diverged else arrow, panel.get_xaxis_transform()
            panel.plot(at, level, marker, color=style["color"], markersize=5, transform=where)
