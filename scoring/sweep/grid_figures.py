"""Figures of the final metric over a grid: sensitivity, transfer, and heat maps."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from .. import drawing
from ..charts import Chart, Style, frame, label_left
from . import panels, wording
from .panels import MAX_PANELS, Scale
from .points import Point, WorkloadGrid, grouped

_MAX_HEAT_MAPS = 6
_MAX_LABELLED_CELLS = 9
_DIVERGED: tuple[str, Style] = "diverged", {"color": "#4b5560", "marker": "x", "linestyle": ""}
_BEST: tuple[str, Style] = (
    "best",
    {"color": "#4b5560", "marker": "*", "markersize": 11, "linestyle": ""},
)


def draw(grid: WorkloadGrid, styles: Mapping[str, Style]) -> Iterator[Chart]:
    """Yields the figures that the grid's axes allow. `styles` has each submission's line."""
    points = [point for point in grid.points if point.is_complete or point.diverged]
    if not points:
        return
    axes = [
        axis
        for axis in (*grid.hyperparameters, *grid.conditions)
        if any(axis in point.coordinates for point in points)
    ]
    for axis in axes:
        yield _sensitivity(grid, points, axis, styles)
    for rate in (axis for axis in grid.hyperparameters[:1] if axis in axes):
        for condition in grid.conditions:
            yield _transfer(grid, points, rate, condition)
            yield _best_by_condition(grid, points, rate, condition, styles)
    for across, down in itertools.islice(itertools.combinations(axes, 2), _MAX_HEAT_MAPS):
        if both := [p for p in points if {across, down} <= p.coordinates.keys()]:
            yield _heat_map(grid, both, across, down)


def _along(grid: WorkloadGrid, points: Sequence[Point], axis: str, scale: Scale) -> list[Point]:
    """Returns a point for each value of the axis: the best, if several have that value."""
    chosen = [grid.best_of(group) or group[0] for group in grouped(points, [axis])]
    return sorted(chosen, key=lambda point: scale.rank(point.coordinates[axis]))


def _by_submission(points: Sequence[Point]) -> list[list[Point]]:
    names = dict.fromkeys(point.submission for point in points)
    return [[point for point in points if point.submission == name] for name in names]


def _by_submission_and(points: Sequence[Point], conditions: Sequence[str]) -> list[list[Point]]:
    return [group for own in _by_submission(points) for group in grouped(own, conditions)]


def _title(point: Point, conditions: Sequence[str], *, with_submission: bool = False) -> str:
    parts = point.submission * with_submission, wording.assignments(point.conditions, conditions)
    return ", ".join(filter(None, parts))


def _row(point: Point) -> dict[str, Any]:
    measured = dict(zip(("mean", "low", "high"), point.estimate, strict=True))
    measured |= {"min": point.finals.min(), "max": point.finals.max(), "diverged": point.diverged}
    coordinates = {
        f"grid/{name}" if name in (*measured, "submission") else name: value
        for name, value in point.coordinates.items()
    }
    return {"submission": point.submission, **coordinates, **measured}


def _notes(grid: WorkloadGrid, shown: Sequence[str], panel_count: int) -> str:
    """Returns the sentences about the axes and the panels that a figure does not show."""
    notes = ""
    if others := [name for name in grid.hyperparameters if name not in shown]:
        notes += f" Each value is the best over {', '.join(others)}."
    if panel_count > MAX_PANELS:
        notes += f" These are the first {MAX_PANELS} of {panel_count} panels; points.csv has all."
    return notes


def _line_chart(
    grid: WorkloadGrid,
    axis: str,
    scale: Scale,
    lines_by_title: Sequence[tuple[str, Sequence[tuple[list[Point], Style]]]],
    keys: Sequence[tuple[str, Style]],
) -> tuple[Figure, pd.DataFrame]:
    shown = [point for _, lines in lines_by_title for line, _ in lines for point in line]
    marks = [_BEST] * (axis in grid.hyperparameters) + [_DIVERGED] * any(p.diverged for p in shown)
    limits = panels.metric_limits(grid, (v for p in shown if not p.diverged for v in p.finals))
    if any(panels.is_beyond(grid, point, limits) for point in shown):
        marks.append(("off the chart", _DIVERGED[1] | {"marker": "^" if grid.sign < 0 else "v"}))
    figure, frames = frame([title for title, _ in lines_by_title], [*keys, *marks])
    for panel, (_, lines) in zip(frames, lines_by_title, strict=True):
        for place, (line, style) in enumerate(lines):
            x = [scale.position(point.coordinates[axis]) for point in line]
            panels.draw_band(panel, grid, x, line, style)
            panels.mark_lost(panel, grid, x, line, limits, style, place / max(len(lines), 6))
            if _BEST in marks and (best := grid.best_of(line)):
                star = {
                    "color": style["color"],
                    "markersize": 12,
                    "mec": "w",
                    "mew": 0.5,
                    "zorder": 4,
                }
                panel.plot(x[line.index(best)], best.estimate.mean, "*", **star)
        scale.apply(panel, "x")
        panels.set_metric_axis(panel, limits)
        panel.set_xlabel(drawing.label(axis))
    label_left(frames, f"Final {wording.metric(grid)}")
    return figure, pd.DataFrame(map(_row, shown), dtype=object)


def _sensitivity(
    grid: WorkloadGrid, points: Sequence[Point], axis: str, styles: Mapping[str, Style]
) -> Chart:
    points = [point for point in points if axis in point.coordinates]
    scale = Scale(point.coordinates[axis] for point in points)
    others = [name for name in grid.conditions if name != axis]
    groups = grouped(points, others)
    lines_by_title = [
        (
            _title(group[0], others),
            [
                (_along(grid, own, axis, scale), styles[own[0].submission])
                for own in _by_submission(group)
            ],
        )
        for group in groups[:MAX_PANELS]
    ]
    keys = [(own[0].submission, styles[own[0].submission]) for own in _by_submission(points)]
    return Chart(
        f"final_by_{axis}",
        f"Final {wording.metric(grid)} against {axis}",
        "Lines are means, and bands span the seeds." + _notes(grid, [axis], len(groups)),
        *_line_chart(grid, axis, scale, lines_by_title, keys),
    )


def _transfer(grid: WorkloadGrid, points: Sequence[Point], rate: str, condition: str) -> Chart:
    points = [point for point in points if rate in point.hparams]
    scale = Scale(point.hparams[rate] for point in points)
    sizes = Scale(point.conditions[condition] for point in points)
    shades = matplotlib.colormaps["viridis"](np.linspace(0.85, 0.05, len(sizes.values)))
    others = [name for name in grid.conditions if name != condition]
    groups = _by_submission_and(points, others)
    lines_by_title = [
        (
            _title(group[0], others, with_submission=True),
            [
                (
                    _along(grid, line, rate, scale),
                    {"color": shades[sizes.rank(line[0].conditions[condition])]},
                )
                for line in grouped(group, [condition])
            ],
        )
        for group in groups[:MAX_PANELS]
    ]
    keys = [
        (wording.assignments({condition: size}), {"color": shade})
        for size, shade in zip(sizes.values, shades, strict=True)
    ]
    return Chart(
        f"final_by_{rate}_and_{condition}",
        f"Transfer of {rate} across {condition}",
        "Where the stars line up, the best value transfers. Bands span the seeds."
        + _notes(grid, [rate], len(groups)),
        *_line_chart(grid, rate, scale, lines_by_title, keys[: drawing.MAX_LINES]),
    )


def _best_by_condition(
    grid: WorkloadGrid,
    points: Sequence[Point],
    rate: str,
    condition: str,
    styles: Mapping[str, Style],
) -> Chart:
    points = [point for point in points if rate in point.hparams]
    scale = Scale(point.hparams[rate] for point in points)
    sizes = Scale(point.conditions[condition] for point in points)
    others = [name for name in grid.conditions if name != condition]
    groups = grouped(points, others)
    names = list(dict.fromkeys(point.submission for point in points))
    hollow: Style = {"marker": "o", "mfc": "w", "linestyle": ""}
    keys = [
        *((name, styles[name]) for name in names),
        ("on an edge", {"color": "#4b5560", **hollow}),
        ("wins on some seed", {"color": "#4b5560", "linewidth": 4, "alpha": 0.25}),
    ]
    figure, frames = frame([_title(g[0], others) for g in groups[:MAX_PANELS]], keys)
    rows = []
    for panel, group in zip(frames, groups, strict=False):
        for own in _by_submission(group):
            found = [_best_value(grid, rivals, rate, scale) for rivals in grouped(own, [condition])]
            bests = sorted(
                filter(None, found), key=lambda b: sizes.rank(b.point.conditions[condition])
            )
            style = styles[own[0].submission]
            # Best values lie on the few lines of the grid, where submissions would hide each other.
            shift = (names.index(own[0].submission) - (len(names) - 1) / 2) * min(
                5, 24 / len(names)
            )
            moved = matplotlib.transforms.ScaledTranslation(
                shift / 72, -shift / 144, figure.dpi_scale_trans
            )
            drawn: Style = {"transform": panel.transData + moved, "color": style["color"]}
            x = [sizes.position(best.point.conditions[condition]) for best in bests]
            y = [scale.position(best.point.hparams[rate]) for best in bests]
            panel.plot(x, y, marker="o", linewidth=1.5, **style | drawn)
            for at, level, best in zip(x, y, bests, strict=True):
                tied = [scale.position(best.lowest_tied), scale.position(best.highest_tied)]
                panel.plot([at, at], tied, linewidth=4, alpha=0.25, **drawn)
                if best.is_on_edge:
                    panel.plot(at, level, zorder=4, **hollow, **drawn)
                rows.append(
                    _row(best.point) | {k: v for k, v in best._asdict().items() if k != "point"}
                )
        sizes.apply(panel, "x")
        scale.apply(panel, "y")
        panel.set_xlabel(drawing.label(condition))
    label_left(frames, f"Best {rate}")
    return Chart(
        f"best_{rate}_by_{condition}",
        f"The best {rate} against {condition}",
        "A bar spans the neighbouring values that beat the best on at least one seed. "
        "Submissions are drawn slightly apart." + _notes(grid, [rate], len(groups)),
        figure,
        pd.DataFrame(rows, dtype=object),
    )


class _BestValue(NamedTuple):
    point: Point
    lowest_tied: Any
    highest_tied: Any
    is_on_edge: bool


def _best_value(
    grid: WorkloadGrid, rivals: Sequence[Point], rate: str, scale: Scale
) -> _BestValue | None:
    line = _along(grid, rivals, rate, scale)
    if (best := grid.best_of(line)) is None:
        return None

    def is_tied(point: Point) -> bool:
        # An interval would not do: the more a point explodes, the wider that is.
        wins = (grid.sign * point.finals >= grid.sign * best.finals).any()
        return bool(wins) and not (point.diverged or grid.is_off_the_chart(point))

    at = line.index(best)
    low, high = (
        [best, *itertools.takewhile(is_tied, side)][-1]
        for side in (line[:at][::-1], line[at + 1 :])
    )
    is_on_edge = any(b.point is best and rate in dict(b.edges) for b in grid.bests)
    return _BestValue(best, low.hparams[rate], high.hparams[rate], is_on_edge)


def _heat_map(grid: WorkloadGrid, points: Sequence[Point], across: str, down: str) -> Chart:
    others = [name for name in grid.conditions if name not in (across, down)]
    groups = _by_submission_and(points, others)
    titles = [_title(group[0], others, with_submission=True) for group in groups[:MAX_PANELS]]
    figure, frames = frame(titles, [], columns=2, gap_in=0.9)
    cells_by_panel = [
        [grid.best_of(cell) or cell[0] for cell in grouped(group, [across, down])]
        for group in groups[:MAX_PANELS]
    ]
    means = (cell.estimate.mean for cells in cells_by_panel for cell in cells)
    limits = panels.metric_limits(grid, means) or (0, 1)
    norm = (LogNorm if panels.is_wide(limits) else Normalize)(min(limits), max(limits), clip=True)
    colours = matplotlib.colormaps["viridis" if grid.sign > 0 else "viridis_r"].with_extremes(
        bad="#e8ebee"
    )
    for panel, cells in zip(frames, cells_by_panel, strict=True):
        columns, rows = (Scale(cell.coordinates[axis] for cell in cells) for axis in (across, down))
        table = np.full((len(rows.values), len(columns.values)), math.nan)
        best = grid.best_of(cells)
        for cell in cells:
            x, y = columns.rank(cell.coordinates[across]), rows.rank(cell.coordinates[down])
            table[y, x] = math.nan if cell.diverged else cell.estimate.mean
            if max(table.shape) <= _MAX_LABELLED_CELLS or cell.diverged or cell is best:
                is_dark = not cell.diverged and sum(colours(norm(table[y, x]))[:3]) < 1.3
                text = "\u00d7" if cell.diverged else f"{table[y, x]:.3g}"
                font: Style = {"fontsize": 7.5, "fontweight": "bold" if cell is best else "normal"}
                panel.text(
                    x + 0.5,
                    y + 0.5,
                    text,
                    ha="center",
                    va="center",
                    color="w" if is_dark else "k",
                    **font,
                )
        mesh = panel.pcolormesh(table, cmap=colours, norm=norm, edgecolor="w", linewidth=0.5)
        for axis, scale, direction in ((panel.xaxis, columns, "x"), (panel.yaxis, rows, "y")):
            shown = scale.thinned(panel, direction)
            axis.set_ticks(
                [scale.rank(value) + 0.5 for value in shown], list(map(panels.tick, shown))
            )
        panel.set(xlabel=drawing.label(across), ylabel=drawing.label(down))
        panel.grid(False)
    box = frames[0].get_position()
    bar = figure.colorbar(mesh, cax=figure.add_axes((0.89, box.y0, 0.015, box.height)))
    ticks = norm.inverse(np.linspace(0, 1, 5)).tolist()
    bar.set_ticks(ticks, labels=[f"{value:.3g}" for value in ticks])
    bar.minorticks_off()
    bar.set_label(drawing.label(f"Final {wording.metric(grid)}"))
    return Chart(
        f"heat_map_{across}_and_{down}",
        f"Final {wording.metric(grid)} over {across} and {down}",
        "Means over the seeds. The best is bold, and a cross marks a point that diverged."
        + _notes(grid, [across, down], len(groups)),
        figure,
        pd.DataFrame([_row(cell) for cells in cells_by_panel for cell in cells], dtype=object),
    )
