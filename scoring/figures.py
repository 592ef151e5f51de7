"""The report's figures, each as PDF and as SVG."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from algorithmic_efficiency.config.score import UNITS
from algorithmic_efficiency.rules import Goal

from . import diagnostic_section, profiles
from .drawing import DASHES, MAX_LINES, WIDTH_IN, Picture, label, line_style, picture, styled
from .leaderboard import Leaderboard
from .times import Outcome

_TARGET_LINE: dict[str, Any] = {"color": "black", "linewidth": 0.9, "zorder": 2}


class Figures(NamedTuple):
    scores: Picture | None
    profile: Picture | None
    # By workload.
    curves: dict[str, Picture]
    # By workload, for those that have any.
    diagnostics: dict[str, list[diagnostic_section.Shown]]

    def all(self) -> list[Picture]:
        more = (shown.picture for own in self.diagnostics.values() for shown in own)
        return list(filter(None, (self.scores, self.profile, *self.curves.values(), *more)))


def draw(board: Leaderboard) -> Figures:
    with styled():
        curves: dict[str, Picture] = {}
        diagnostics = {}
        for i, workload in enumerate(board.workloads):
            name = re.sub(r"[^a-z0-9_]", "-", workload)[:100]
            name += "" if name == workload else f"-{i}"
            curves[workload] = picture(_curves(board, workload), f"figures/curves_{name}")
            if shown := diagnostic_section.draw(board, workload, name):
                diagnostics[workload] = shown
        if not board.ranking:
            return Figures(None, None, curves, diagnostics)
        return Figures(
            picture(_scores(board), "figures/scores"),
            picture(_profile(board), "performance_profile_by_score"),
            curves,
            diagnostics,
        )


def _line(board: Leaderboard, name: str) -> dict[str, Any]:
    position = board.submissions.index(name)
    colour, dash = line_style(position)
    # The leaders are drawn on top.
    return {"color": colour, "linestyle": DASHES[dash], "zorder": 3 + 1 / (1 + position)}


def _frame(
    board: Leaderboard, keys: list[tuple[str, dict[str, Any]]], panels: int, height_in: float
) -> tuple[Figure, list[Axes]]:
    """Returns panels side by side with a legend of `keys`. A layout engine would be slower."""
    height_in = max(height_in, 0.2 * len(keys) + 0.8)
    figure = Figure(figsize=(WIDTH_IN, height_in))
    longest = max(15, *(len(label(name)) for name in board.submissions[:MAX_LINES]))
    right, top = 1 - (0.65 + 0.074 * longest) / WIDTH_IN, 1 - 0.12 / height_in
    figure.subplots_adjust(left=0.085, right=right, bottom=0.52 / height_in, top=top, wspace=0.09)
    legend = figure.legend(
        [Line2D([], [], **{"linewidth": 1.8, **style}) for _, style in keys],
        # Older matplotlib hides a label that starts with an underscore, so the text is set below.
        ["-"] * len(keys),
        loc="upper left",
        bbox_to_anchor=(right + 0.01, top),
        borderaxespad=0,
        labelspacing=0.45,
    )
    for text, (name, _) in zip(legend.get_texts(), keys, strict=True):
        text.set_text(label(name))
    return figure, list(figure.subplots(1, panels, sharey=True, squeeze=False)[0])


def _scores(board: Leaderboard) -> Figure:
    ranking = board.ranking[:MAX_LINES]
    height_in = 0.7 + 0.27 * len(ranking)
    figure = Figure(figsize=(WIDTH_IN, height_in))
    labels = [label(entry.submission) for entry in ranking]
    left = (0.4 + 0.08 * max(map(len, labels))) / WIDTH_IN
    figure.subplots_adjust(left=left, right=0.98, bottom=0.52 / height_in, top=0.99)
    axes = figure.subplots()
    for y, entry in enumerate(ranking):
        colour = line_style(y)[0]
        if entry.interval:
            axes.plot(entry.interval, [y, y], color=colour, linewidth=5, alpha=0.35)
        axes.plot(entry.score, y, "o", color=colour)
    has_intervals = any(entry.interval for entry in ranking)
    axes.set_yticks(range(len(ranking)), labels)
    axes.set_xlabel("Score, with its 95% interval" if has_intervals else "Score")
    axes.set(xlim=(-0.02, 1.02), ylim=(len(ranking) - 0.4, -0.6))
    return figure


def _profile(board: Leaderboard) -> Figure:
    ranking = board.ranking[:MAX_LINES]
    keys = [(s.submission, _line(board, s.submission)) for s in ranking]
    count = len(board.benchmark.scored)
    figure, (axes,) = _frame(board, keys, 1, min(4.4, 2.2 + 0.3 * count))
    # Profiles run along the same few levels, where they would hide each other.
    gap = min(0.02, 0.55 / count / len(ranking), 0.09 / len(ranking))
    for i, (entry, (_, style)) in enumerate(zip(ranking, keys, strict=True)):
        ratios = np.array(list(entry.ratios.values()))
        corners = np.unique([1, profiles.MAX_RATIO, *ratios[ratios <= profiles.MAX_RATIO]])
        shares = np.array([0, *profiles.profile(ratios, corners)])
        shares += gap * ((len(ranking) - 1) / 2 - i)
        axes.step([1, *corners], shares, where="post", linewidth=1.6, **style)
    axes.set(xlim=(0.97, profiles.MAX_RATIO), ylim=(-0.05, 1.05))
    levels = range(0, count + 1, math.ceil(count / 10))
    axes.set_yticks([level / count for level in levels], [f"{level}/{count}" for level in levels])
    axes.set_xlabel(f"Factor \u03c4 over the best submission's {board.config.score_on} to target")
    axes.set_ylabel("Workloads reached within \u03c4")
    return figure


def _curves(board: Leaderboard, workload: str) -> Figure:
    config, goal = board.config, board.benchmark.goals[workload]
    target = goal.validation_target
    names = [name for name in board.submissions if (name, workload) in board.results][:MAX_LINES]
    results = [
        board.results[n, workload].median_trial(config.score_on, config.trial_rule) for n in names
    ]
    keys = [(name, _line(board, name)) for name in names]
    aim = [] if target is None else [(f"target {target:.6g}", _TARGET_LINE)]
    figure, panels = _frame(board, aim + keys, len(UNITS), 3.2)
    for axes, unit in zip(panels, UNITS, strict=True):
        ends = []
        for result, (_, style) in zip(results, keys, strict=True):
            log, row = result.trial.log, result.reached_row
            x = log.seconds if unit == "seconds" else log.steps
            axes.plot(x, log.values, linewidth=1.3, marker="." if len(x) == 1 else "", **style)
            if row is not None:
                axes.plot(x[row], log.values[row], "o", color=style["color"], mec="w", zorder=5)
            ends.append(np.nan_to_num(x).max(initial=0) if row is None else np.nan_to_num(x[row]))
        if target is not None:
            axes.axhline(target, **_TARGET_LINE)
        # Some runs go on long after reaching the target, which would squeeze the rest together.
        axes.set_xlim(0, 1.06 * max(ends) or 1)
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=unit == "steps"))
        if max(ends) >= 5000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel(f"{unit.capitalize()} on {label(workload)}")
    if limits := _value_limits(goal, results):
        panels[0].set_ylim(limits)
    panels[0].ticklabel_format(axis="y", useOffset=False)
    panels[0].set_ylabel(f"Validation {label(goal.metric).replace('_', ' ')}")
    return figure


def _value_limits(goal: Goal, results: list[Outcome]) -> tuple[float, float] | None:
    """Returns the range of values near the target. The first evaluations would flatten the rest."""
    sign, target = goal.sign, goal.validation_target
    curves = [sign * r.trial.log.values for r in results if r.best_row is not None]
    if target is None or not curves:
        return None
    best = max(sign * target, *(np.nanmax(curve) for curve in curves))
    # Most of a typical run stays in view, and a run that diverged does not set the scale.
    lows = [np.nanquantile(curve, 0.15, method="lower") for curve in curves]
    worst = min(sign * target, float(np.median(lows)))
    span = best - worst
    if not 0 < span < math.inf:
        return None
    low, high = sorted((sign * (worst - 0.3 * span), sign * (best + 0.08 * span)))
    return low, high
