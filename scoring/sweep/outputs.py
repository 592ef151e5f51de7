"""The files of a sweep's results, and what the terminal shows of them."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from algorithmic_efficiency.io import terminal

from .. import diagnostic_figures, drawing, report
from ..charts import Chart, Style
from ..csv_text import as_csv
from ..pipeline import REPORT, write_output
from . import curves, grid_figures, wording
from .points import Point, WorkloadGrid

_FIGURES = "figures"
# Lists the figures that were last written, so that those of an earlier grid can be removed.
_FIGURE_LIST = f"{_FIGURES}/.written"


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepResults:
    grids: Sequence[WorkloadGrid]
    # The tables of `api.Results`. `evaluations` also has `examples`.
    trials: pd.DataFrame
    evaluations: pd.DataFrame
    steps: pd.DataFrame
    # One line about what was run.
    description: str
    # By submission, the hyperparameters that are the same at all its points.
    fixed: Mapping[str, Mapping[str, Any]]
    warnings: Sequence[str]


class _Shown(NamedTuple):
    chart: Chart
    picture: drawing.Picture


def describe(results: SweepResults) -> str:
    """Returns each workload's table of best points."""
    tables = [
        f"{terminal.plain(grid.workload)}:\n{terminal.table(*wording.best_table(grid))}"
        for grid in results.grids
    ]
    return "\n\n".join(tables) + f"\n{wording.method(results.grids[0])}"


def write(results: SweepResults, folder: Path) -> Path:
    """Writes the tables, the figures and the report, and returns the report's path."""
    written = []
    for name, content in _files(results):
        write_output(folder / name, content)
        written.append(name)
    listed = folder / _FIGURE_LIST
    earlier = set(listed.read_text("utf-8").splitlines() if listed.exists() else ())
    for file in (folder / _FIGURES).glob("*"):
        if f"{_FIGURES}/{file.name}" in earlier.difference(written):
            file.unlink()
    write_output(listed, "\n".join(written))
    return folder / REPORT


def _files(results: SweepResults) -> Iterator[tuple[str, str | bytes]]:
    yield "trials.csv", table_as_csv(results.trials)
    points = [_point_row(grid, point) for grid in results.grids for point in grid.points]
    yield "points.csv", table_as_csv(pd.DataFrame(points, dtype=object))

    names = list(dict.fromkeys(name for grid in results.grids for name in grid.submissions))
    line_styles = {name: drawing.line_style(place) for place, name in enumerate(names)}
    styles = {
        name: {"color": colour, "linestyle": drawing.DASHES[dash]}
        for name, (colour, dash) in line_styles.items()
    }
    shown: dict[str, list[_Shown]] = {}
    stems: set[str] = set()
    with drawing.styled():
        for grid in results.grids:
            charts = [
                *grid_figures.draw(grid, styles),
                *curves.draw(grid, results.evaluations, styles),
                *_diagnostics(grid, results, styles),
            ]
            shown[grid.workload] = [
                _Shown(chart, drawing.picture(chart.figure, _stem(grid, chart, stems)))
                for chart in charts
            ]
    for chart, picture in (one for own in shown.values() for one in own):
        yield f"{picture.stem}.pdf", picture.pdf
        yield f"{picture.stem}.svg", picture.svg
        yield f"{picture.stem}.csv", table_as_csv(chart.data)
    page = report.fill(
        "sweep/report.html",
        results=results,
        submissions=names,
        shown=shown,
        styles=line_styles,
        wording=wording,
    )
    yield REPORT, page


def _diagnostics(
    grid: WorkloadGrid, results: SweepResults, styles: Mapping[str, Style]
) -> list[Chart]:
    """Returns the figures of the best points, under the conditions of the best of them all."""
    if not (leader := grid.best_of(grid.points)):
        return []
    points = [b.point for b in grid.bests if b.point and b.conditions == leader.conditions]
    folders = [folder for point in points for folder in point.folders]
    steps, trials = (
        table[table["folder"].isin(folders)] if len(table) else table
        for table in (results.steps, results.trials)
    )
    colours = {point.submission: styles[point.submission]["color"] for point in points}
    dashes = {name: styles[name]["linestyle"] for name in colours}
    where = wording.assignments(leader.conditions, grid.conditions)
    note = f"Each submission's best point{f' at {where}' if where else ''}. "
    charts = diagnostic_figures.draw(steps, trials, colours, dashes=dashes)
    return [chart._replace(caption=note + chart.caption) for chart in charts]


def _stem(grid: WorkloadGrid, chart: Chart, taken: set[str]) -> str:
    stem = re.sub(r"[^a-z0-9_]", "-", f"{grid.workload}_{chart.name}".lower())[:150]
    while stem in taken:
        stem += "-"
    taken.add(stem)
    return f"{_FIGURES}/{stem}"


def _point_row(grid: WorkloadGrid, point: Point) -> dict[str, Any]:
    best = next(best for best in grid.bests if point in best.rivals)
    baseline = grid.baseline_for(best)
    measured: dict[str, Any] = {"metric": grid.metric, **point.estimate._asdict()}
    measured |= {"diverged_seeds": point.diverged, "is_best": point is best.point}
    for name, other in (("minus_best", best.point), ("minus_baseline", baseline)):
        values = point.minus(other) if other else (None, None, None)
        measured |= dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
    named = {"submission": point.submission, "workload": grid.workload}
    axes = [*dict.fromkeys(name for other in grid.points for name in other.coordinates)]
    return (
        named
        | {f"grid/{a}" if a in measured | named else a: point.coordinates.get(a) for a in axes}
        | measured
    )


def table_as_csv(table: pd.DataFrame) -> str:
    rows = table.astype(object).itertuples(index=False)
    return as_csv(list(table), ([_cell(value) for value in row] for row in rows))


def _cell(value: Any) -> Any:
    if isinstance(value, list | Mapping):
        return json.dumps(value)
    return None if value is pd.NA else value
