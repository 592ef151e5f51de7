"""A sweep's results in words, for the terminal and the report alike."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from ..bootstrap import CONFIDENCE
from ..intervals import Estimate
from .points import Best, Point, WorkloadGrid

INTERVAL = f"{CONFIDENCE:.0%} interval"
SELECTION_CAVEAT = (
    "A best point is chosen and measured on the same seeds, which flatters it a little, and more "
    "so in a larger grid."
)


def value(setting: Any) -> str:
    if isinstance(setting, float):
        return f"{setting:.3g}" if abs(setting - 1) > 0.1 else f"{setting:.6g}"
    return setting if isinstance(setting, str) else json.dumps(setting)


def assignments(coordinates: Mapping[str, Any], names: Iterable[str] | None = None) -> str:
    chosen = coordinates if names is None else names
    return ", ".join(f"{name}={value(coordinates[name])}" for name in chosen)


def metric(grid: WorkloadGrid) -> str:
    return grid.metric.replace("/", " ").replace("_", " ")


def estimate(found: Estimate, *, signed: bool = False) -> str:
    if not math.isfinite(found.mean):
        return "-"
    sign = "+" if signed else ""
    if not found.has_interval or found.high == found.mean:
        return f"{found.mean:{sign}.4g}"
    half = found.high - found.mean
    decimals = 1 - math.floor(math.log10(half))
    if not 0 <= decimals <= 7:
        return f"{found.mean:{sign}.4g} +- {half:.2g}"
    return f"{found.mean:{sign}.{decimals}f} +- {half:.{decimals}f}"


def outcome(point: Point) -> str:
    if point.diverged:
        return f"diverged on {point.diverged} of {len(point.finals)} seeds"
    return estimate(point.estimate) if point.is_complete else "incomplete"


def best_table(grid: WorkloadGrid) -> tuple[list[str], list[list[str]]]:
    """Returns the header and the rows of the table of best points."""
    first, *others = grid.submissions
    header = ["submission", *grid.conditions, "best point", metric(grid)]
    rows = [
        [
            best.submission,
            *(value(best.conditions[name]) for name in grid.conditions),
            (assignments(best.point.hparams) or "defaults") if best.point else "none",
            outcome(best.point) if best.point else _why_none(best),
            *(_against_baseline(grid, best) if others else ()),
        ]
        for best in grid.bests
    ]
    return header + ([f"minus {first}", "verdict"] if others else []), rows


def _why_none(best: Best) -> str:
    return "diverged" if all(point.diverged for point in best.rivals) else "incomplete"


def _against_baseline(grid: WorkloadGrid, best: Best) -> tuple[str, str]:
    if not (best.point and (baseline := grid.baseline_for(best))):
        return "", ""
    difference = best.point.minus(baseline)
    if not difference.has_interval:
        verdict = ""
    elif difference.excludes(0):
        verdict = "better" if grid.sign * difference.mean > 0 else "worse"
    else:
        verdict = "no measurable difference"
    return estimate(difference, signed=True), verdict


def method(grid: WorkloadGrid) -> str:
    if (seeds := len(grid.points[0].finals)) == 1:
        return "One seed gives no interval. Raise --num_seeds."
    paired = " Differences are paired by seed." if grid.submissions[1:] else ""
    return f"Means over {seeds} seeds, with {INTERVAL}s.{paired}"


def warnings(grid: WorkloadGrid) -> list[str]:
    """Returns a sentence for each axis without effect, best point on an edge, and gap."""
    idle = [(name, axis) for name in grid.submissions for axis in grid.idle_axes(name)]
    sentences = [
        f"{axis} has no effect on the {metric(grid)} of {name} on {grid.workload}: every value "
        "gives exactly the same."
        for name, axis in idle
    ]
    for best in grid.bests:
        where = assignments(best.conditions, grid.conditions)
        subject = f"{best.submission} on {grid.workload}{f' at {where}' if where else ''}"
        sentences += [
            f"The best {axis} of {subject} is the {side} of the grid, "
            f"{value(best.point.hparams[axis])}. A better one may lie beyond: widen the axis."
            for axis, side in best.edges
            if best.point and (best.submission, axis) not in idle
        ]
    if count := sum(not (point.is_complete or point.diverged) for point in grid.points):
        sentences.append(
            f"{count} point(s) on {grid.workload} have trials that failed or are not finished, "
            "and are left out of the best points and the figures."
        )
    return sentences
