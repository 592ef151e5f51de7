"""The metric during training, at each submission's best points."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import EngFormatter, MaxNLocator

from ..charts import Chart, Style, frame, label_left
from . import panels, wording
from .points import Point, WorkloadGrid, grouped

_UNITS = ("steps", "examples", "seconds")
# Each set of conditions in one figure has a dash of its own.
_DASHES = ("-", (0, (4, 1.6)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_MAX_FIGURES = 4


def draw(
    grid: WorkloadGrid, evaluations: pd.DataFrame, styles: Mapping[str, Style]
) -> Iterator[Chart]:
    """Yields the figures. `evaluations` has the columns `folder` and `examples` and the logs'."""
    groups = grouped((best.point for best in grid.bests if best.point), grid.conditions)
    at_once = len(_DASHES)
    for number, start in enumerate(range(0, len(groups), at_once)[:_MAX_FIGURES]):
        suffix = f"_{number + 1}" if number else ""
        yield _chart(grid, groups[start:][:at_once], evaluations, styles, f"curves{suffix}")


def _chart(
    grid: WorkloadGrid,
    groups: Sequence[Sequence[Point]],
    evaluations: pd.DataFrame,
    styles: Mapping[str, Style],
    name: str,
) -> Chart:
    keys = list({p.submission: styles[p.submission] for group in groups for p in group}.items())
    if grid.conditions:
        keys += [
            (
                wording.assignments(group[0].conditions, grid.conditions),
                {"color": "#4b5560", "linestyle": dash},
            )
            for group, dash in zip(groups, _DASHES, strict=False)
        ]
    figure, frames = frame([""] * len(_UNITS), keys, gap_in=0.45)
    rows: list[dict[str, Any]] = []
    for group, dash in zip(groups, _DASHES, strict=False):
        for point in group:
            curve = _mean_curve(grid, point, evaluations)
            style: Style = styles[point.submission] | (
                {"linestyle": dash} if grid.conditions else {}
            )
            for panel, unit in zip(frames, _UNITS, strict=True):
                band: Style = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
                panel.fill_between(curve[unit], curve["min"], curve["max"], **band)
                panel.plot(
                    curve[unit],
                    curve["mean"],
                    linewidth=1.4,
                    marker="." * (len(curve) == 1),
                    **style,
                )
            where = {
                f"grid/{axis}" if axis in (*curve, "submission") else axis: value
                for axis, value in point.coordinates.items()
            }
            rows += [
                {"submission": point.submission, **where, **row} for row in curve.to_dict("records")
            ]
    # The evaluation after the first step would flatten all the others.
    later = [row for row in rows if row["steps"] > 1] or rows
    limits = panels.metric_limits(grid, (row[end] for row in later for end in ("min", "max")))
    for panel, unit in zip(frames, _UNITS, strict=True):
        panels.set_metric_axis(panel, limits)
        panel.set_xlim(left=0)
        panel.set_xlabel(unit.capitalize())
        panel.xaxis.set_major_locator(
            MaxNLocator(5, steps=[1, 2, 5, 10], integer=unit != "seconds")
        )
        if np.nanmax([0, *(row[unit] for row in rows)]) >= 5000:
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    label_left(frames, wording.metric(grid).capitalize())
    title = f"{wording.metric(grid).capitalize()} during training"
    caption = "Each submission's best point. Lines are means, and bands span the seeds."
    return Chart(name, title, caption, figure, pd.DataFrame(rows, dtype=object))


def _mean_curve(grid: WorkloadGrid, point: Point, evaluations: pd.DataFrame) -> pd.DataFrame:
    own = evaluations[evaluations["folder"].isin(point.folders)]
    curve = own.groupby("global_step").agg(
        examples=("examples", "mean"),
        seconds=("score", "mean"),
        **{statistic: (grid.metric, statistic) for statistic in ("mean", "min", "max")},
    )
    return curve.rename_axis("steps").reset_index()
