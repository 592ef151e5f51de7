"""A comparison's figures: speed-ups, AdamW's ladder, curves, and sensitivity to the rate."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from algorithmic_efficiency.results.tuned import BASELINE, LADDER, TunedRun, WorkloadRuns

from .. import drawing
from ..charts import Chart, Style, frame
from ..sweep import panels
from ..sweep.wording import INTERVAL
from .board import ALL, Board, Standing

_MAX_WORKLOADS = 12
_GREY = "#6b7580"
_GAP_IN = 0.75


def draw(board: Board, styles: Mapping[str, Style]) -> list[Chart]:
    """`styles` has a line for each submission that was asked for, and for the baseline."""
    shown = [standing for standing in board.ranking if standing.name in styles]
    ladders = dict(list(board.compared.baseline.workloads.items())[:_MAX_WORKLOADS])
    return [
        _speedups(board, styles),
        *(chart(shown, ladders, styles) for chart in (_ladders, _curves, _sensitivity)),
    ]


def _speedups(board: Board, styles: Mapping[str, Style]) -> Chart:
    ranking = board.ranking[: drawing.MAX_LINES]
    height = 0.75 + 0.3 * len(ranking)
    figure = Figure(figsize=(drawing.WIDTH_IN, height))
    labels = [drawing.label(standing.name) for standing in ranking]
    left = (0.4 + 0.08 * max(map(len, labels))) / drawing.WIDTH_IN
    figure.subplots_adjust(left=left, right=0.98, bottom=0.55 / height, top=0.99)
    panel, rows = figure.subplots(), []
    ends = LADDER[0] / 1.1, LADDER[-1] * 1.1
    for y, standing in enumerate(ranking):
        colour, found = styles.get(standing.name, {}).get("color", _GREY), standing.speedups[ALL]
        panel.plot(np.clip([found.low, found.high], *ends), [y, y], color=colour, lw=6, alpha=0.35)
        each = [standing.speedups[name].value for name in board.workloads]
        panel.plot(each, [y] * len(each), "|", color=colour, markersize=7)
        panel.plot(found.value, y, "o", color=colour)
        rows += [
            {
                "submission": standing.name,
                "workload": name,
                "speedup": s.value,
                "low": s.low,
                "high": s.high,
            }
            for name, s in standing.speedups.items()
        ]
    panel.axvline(1, color="black", linewidth=0.9)
    panel.set(xscale="log", xlim=ends, ylim=(len(ranking) - 0.4, -0.6))
    ticks = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4)
    panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set_yticks(range(len(ranking)), labels)
    panel.set_xlabel("Speed-up over tuned AdamW")
    caption = f"Dots are geometric means with their {INTERVAL}s, and ticks are the workloads."
    return Chart("speedups", "Speed-ups", caption, figure, pd.DataFrame(rows))


def _frame(
    shown: Sequence[Standing], ladders: Mapping[str, WorkloadRuns], styles: Mapping[str, Style]
) -> tuple[Figure, list[Axes]]:
    keys = [(standing.name, styles[standing.name]) for standing in shown]
    figure, frames = frame(list(ladders), keys, gap_in=_GAP_IN)
    for panel, ladder in zip(frames, ladders.values(), strict=True):
        panel.set_ylabel(drawing.label(ladder.metric.replace("/", " ").replace("_", " ")))
    return figure, frames


def _mean(run: TunedRun, sign: int) -> float:
    mean = -sign * run.mean_loss(sign)
    return mean if math.isfinite(mean) else math.nan


def _ladders(
    shown: Sequence[Standing], ladders: Mapping[str, WorkloadRuns], styles: Mapping[str, Style]
) -> Chart:
    figure, frames = _frame(shown, ladders, styles)
    rows: list[dict[str, Any]] = []
    for panel, (workload, ladder) in zip(frames, ladders.items(), strict=True):
        rungs = sorted(ladder.runs, key=lambda run: run.steps)
        means = [_mean(run, ladder.sign) for run in rungs]
        panel.plot(
            [run.steps for run in rungs], means, marker="o", markersize=3.5, **styles[BASELINE]
        )
        points = [(BASELINE, run) for run in rungs]
        for standing in (one for one in shown if one.name != BASELINE):
            run, colour = standing.runs[workload], styles[standing.name]["color"]
            reach = run.steps * standing.speedups[workload].value
            panel.plot([run.steps, reach], [_mean(run, ladder.sign)] * 2, ":", color=colour)
            panel.plot(run.steps, _mean(run, ladder.sign), "o", color=colour)
            points.append((standing.name, run))
        panels.Scale(run.steps for run in rungs).apply(panel, "x")
        panel.set_xlabel("Steps in the run")
        rows += [
            {
                "submission": name,
                "workload": workload,
                "steps": run.steps,
                "mean": _mean(run, ladder.sign),
            }
            for name, run in points
        ]
    caption = (
        "AdamW is tuned anew at each length. A dotted line leads from a submission's final value "
        "to the length at which AdamW reaches it."
    )
    return Chart("ladder", "How the speed-up is read off", caption, figure, pd.DataFrame(rows))


def _curves(
    shown: Sequence[Standing], ladders: Mapping[str, WorkloadRuns], styles: Mapping[str, Style]
) -> Chart:
    figure, frames = _frame(shown, ladders, styles)
    rows: list[dict[str, Any]] = []
    for panel, (workload, ladder) in zip(frames, ladders.items(), strict=True):
        later: list[float] = []
        for standing in shown:
            run, style = standing.runs[workload], styles[standing.name]
            if run.curves:
                curves = np.array(run.curves)
                low, mean, high = curves.min(axis=0), curves.mean(axis=0), curves.max(axis=0)
                panel.fill_between(
                    run.curve_steps, low, high, color=style["color"], alpha=0.15, lw=0
                )
                panel.plot(run.curve_steps, mean, linewidth=1.4, **style)
                later += [*low[1:], *high[1:]]
                rows += [
                    {"submission": standing.name, "workload": workload}
                    | dict(zip(("steps", "mean", "min", "max"), row, strict=True))
                    for row in zip(run.curve_steps, mean, low, high, strict=True)
                ]
        panels.set_metric_axis(panel, _limits(ladder, later))
        panel.set_xlim(left=0)
        panel.set_xlabel("Step")
    caption = "The winners on the new seeds. Lines are means, and bands span the seeds."
    return Chart("curves", "During training", caption, figure, pd.DataFrame(rows))


def _limits(ladder: WorkloadRuns, shown: Sequence[float]) -> tuple[float, float] | None:
    curves = ladder.runs[0].curves
    return panels.limits_of(shown, ladder.sign, untrained=curves[0][0] if curves else math.nan)


def _sensitivity(
    shown: Sequence[Standing], ladders: Mapping[str, WorkloadRuns], styles: Mapping[str, Style]
) -> Chart:
    figure, frames = _frame(shown, ladders, styles)
    rows: list[dict[str, Any]] = []
    for panel, (workload, ladder) in zip(frames, ladders.items(), strict=True):
        values: list[float] = []
        for standing in shown:
            run, style = standing.runs[workload], styles[standing.name]
            for steps in sorted({trial.steps for trial in run.trials}):
                line = sorted(
                    (
                        trial.changes["learning_rate"],
                        math.nan if trial.value is None else trial.value,
                    )
                    for trial in run.trials
                    if trial.steps == steps and trial.changes.keys() == {"learning_rate"}
                )
                pilot: Style = {} if steps == run.steps else {"alpha": 0.45, "linestyle": ":"}
                panel.plot(*zip(*line, strict=True), marker="o", markersize=3.5, **style | pilot)
                values += [value for _, value in line]
                rows += [
                    {"submission": standing.name, "workload": workload, "steps": steps}
                    | {"learning_rate": rate, "value": value}
                    for rate, value in line
                ]
        panel.set(xscale="log", xlabel="learning_rate")
        panel.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
        panel.xaxis.set_minor_locator(NullLocator())
        panels.set_metric_axis(panel, _limits(ladder, values))
    caption = (
        "On the tuning seed, before the other values were tuned. Dotted lines are the pilots, of a "
        "quarter of the length. A trial that diverged is left out."
    )
    return Chart(
        "sensitivity", "Sensitivity to the learning rate", caption, figure, pd.DataFrame(rows)
    )
