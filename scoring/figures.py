"""The report's figures, each as PDF and as SVG."""

import io
import math
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from algorithmic_efficiency.terminal import plain

from . import profiles
from .leaderboard import Leaderboard
from .targets import Target
from .times import UNITS, Outcome

# Okabe and Ito's colours, which stay apart under colour blindness. Dashes tell the rounds apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#4d4d4d")
_DASHES = {"solid": "-", "dashed": (0, (4, 1.6)), "dotted": (0, (1, 1.2))}
MAX_LINES = len(_COLOURS) * len(_DASHES)
_WIDTH_IN = 10
_LABEL_LENGTH = 30
_STYLE = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a929c",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "xtick.color": "#4b5560",
    "ytick.color": "#4b5560",
    "legend.frameon": False,
    "legend.fontsize": 9,
    # Names are text, even with dollar signs in them.
    "text.parse_math": False,
    # The viewer draws the text, so it can be searched and is not limited to one font's alphabets.
    "svg.fonttype": "none",
    "svg.hashsalt": "algorithmic-efficiency",
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
}


class Picture(NamedTuple):
    # The file's path in the output folder, without a suffix.
    stem: str
    pdf: bytes
    svg: bytes


class Figures(NamedTuple):
    scores: Picture | None
    profile: Picture | None
    # By workload.
    curves: dict[str, Picture]

    def all(self) -> list[Picture]:
        return list(filter(None, (self.scores, self.profile, *self.curves.values())))


def line_style(position: int) -> tuple[str, str]:
    """The colour and the dash of the submission at this place on the leaderboard."""
    lap, colour = divmod(position % MAX_LINES, len(_COLOURS))
    return _COLOURS[colour], list(_DASHES)[lap]


def draw(board: Leaderboard) -> Figures:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        curves: dict[str, Picture] = {}
        for i, workload in enumerate(board.workloads):
            name = re.sub(r"[^a-z0-9_]", "-", workload)[:100]
            stem = f"figures/curves_{name}" + ("" if name == workload else f"-{i}")
            curves[workload] = _picture(_curves(board, workload), stem)
        if not board.standings:
            return Figures(None, None, curves)
        return Figures(
            _picture(_scores(board), "figures/scores"),
            _picture(_profile(board), "performance_profile_by_score"),
            curves,
        )


def _picture(figure: Figure, stem: str) -> Picture:
    pdf, svg = io.BytesIO(), io.BytesIO()
    # Without dates, the same logs give the same bytes.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return Picture(stem, pdf.getvalue(), svg.getvalue())


def _line(board: Leaderboard, name: str) -> dict[str, Any]:
    position = board.submissions.index(name)
    colour, dash = line_style(position)
    # The leaders are drawn on top.
    return {"color": colour, "linestyle": _DASHES[dash], "zorder": 3 + 1 / (1 + position)}


def _label(name: str) -> str:
    text = plain(name)
    half = _LABEL_LENGTH // 2
    return text if len(text) <= _LABEL_LENGTH else f"{text[: half - 1]}\u2026{text[-half:]}"


def _frame(board: Leaderboard, names: Sequence[str], panels: int, height_in: float) -> list[Axes]:
    """Panels side by side, with a legend on their right. A layout engine would double the cost."""
    height_in = max(height_in, 0.205 * len(names) + 0.9)
    figure = Figure(figsize=(_WIDTH_IN, height_in))
    legend_in = 0.75 + 0.072 * max(len(_label(name)) for name in board.submissions[:MAX_LINES])
    right, top = 1 - legend_in / _WIDTH_IN, 1 - 0.15 / height_in
    figure.subplots_adjust(left=0.085, right=right, bottom=0.52 / height_in, top=top, wspace=0.07)
    legend = figure.legend(
        [Line2D([], [], linewidth=1.8, **_line(board, name)) for name in names],
        # Older matplotlib hides a label that starts with an underscore, so the text is set below.
        ["-"] * len(names),
        loc="upper left",
        bbox_to_anchor=(right + 0.005, top),
        borderaxespad=0,
        labelspacing=0.45,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(_label(name))
    return list(figure.subplots(1, panels, sharey=True, squeeze=False)[0])


def _scores(board: Leaderboard) -> Figure:
    standings = board.standings[:MAX_LINES]
    height_in = 0.7 + 0.27 * len(standings)
    figure = Figure(figsize=(_WIDTH_IN, height_in))
    labels = [_label(standing.submission) for standing in standings]
    left = (0.4 + 0.08 * max(map(len, labels))) / _WIDTH_IN
    figure.subplots_adjust(left=left, right=0.98, bottom=0.52 / height_in, top=0.99)
    axes = figure.subplots()
    for y, standing in enumerate(standings):
        colour = line_style(y)[0]
        if standing.interval:
            axes.plot(standing.interval, [y, y], color=colour, linewidth=5, alpha=0.35)
        axes.plot(standing.score, y, "o", color=colour)
    has_intervals = any(standing.interval for standing in standings)
    axes.set_yticks(range(len(standings)), labels)
    axes.set_xlabel("Score, with its 95% interval" if has_intervals else "Score")
    axes.set(xlim=(-0.02, 1.02), ylim=(len(standings) - 0.4, -0.6))
    return figure


def _profile(board: Leaderboard) -> Figure:
    standings = board.standings[:MAX_LINES]
    (axes,) = _frame(board, [standing.submission for standing in standings], 1, 4)
    for standing in standings:
        ratios = np.array(list(standing.ratios.values()))
        corners = np.unique([1, profiles.MAX_RATIO, *ratios[ratios <= profiles.MAX_RATIO]])
        shares = profiles.profile(ratios, corners)
        style = _line(board, standing.submission)
        axes.step([1, *corners], [0, *shares], where="post", linewidth=1.8, **style)
    axes.set(xlim=(0.98, profiles.MAX_RATIO), ylim=(-0.02, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel(f"Factor \u03c4 over the best submission's {board.options.score_on} to target")
    axes.set_ylabel("Workloads reached within \u03c4")
    return _figure_of(axes)


def _figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def _curves(board: Leaderboard, workload: str) -> Figure:
    options, target = board.options, board.benchmark.targets[workload]
    shown = {
        name: cell.typical(options.score_on, options.trial_rule)
        for name in board.submissions
        if (cell := board.cells.get((name, workload)))
    }
    shown = dict(list(shown.items())[:MAX_LINES])
    panels = _frame(board, list(shown), len(UNITS), 3.1)
    for axes, unit in zip(panels, UNITS, strict=True):
        for name, result in shown.items():
            log, style = result.trial.log, _line(board, name)
            x = log.seconds if unit == "seconds" else log.steps
            axes.plot(x, log.values, linewidth=1.3, marker="." if len(x) == 1 else "", **style)
            if (row := result.hit_row) is not None:
                axes.plot(x[row], log.values[row], "o", color=style["color"], mec="white", zorder=5)
        if target.value is not None:
            axes.axhline(target.value, color="black", linewidth=0.9, zorder=2)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=unit == "steps"))
        if axes.get_xlim()[1] >= 10_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel("Timed seconds" if unit == "seconds" else "Steps")
    first = panels[0]
    if limits := _value_limits(target, list(shown.values())):
        first.set_ylim(limits)
    first.ticklabel_format(axis="y", useOffset=False)
    first.set_ylabel(f"Validation {_label(target.metric).replace('_', ' ')}")
    if target.value is not None:
        above = target.higher_is_better
        first.annotate(
            f"{_label(workload)} target {target.value}",
            (0, target.value),
            xytext=(5, 4 if above else -4),
            textcoords="offset points",
            va="bottom" if above else "top",
            fontsize=8.5,
            zorder=6,
        )
    return _figure_of(first)


def _value_limits(target: Target, results: list[Outcome]) -> tuple[float, float] | None:
    """The range in which the race is decided. The first evaluations would flatten all the rest."""
    sign = 1 if target.higher_is_better else -1
    curves = [sign * r.trial.log.values for r in results if r.best_row is not None]
    if target.value is None or not curves:
        return None
    goal = sign * target.value
    best = max(goal, *(np.nanmax(curve) for curve in curves))
    # Most of a typical run stays in view, and a run that diverged does not set the scale.
    lows = [np.nanquantile(curve, 0.15, method="lower") for curve in curves]
    worst = min(goal, float(np.median(lows)))
    span = best - worst
    if not 0 < span < math.inf:
        return None
    low, high = sorted((sign * (worst - 0.3 * span), sign * (best + 0.16 * span)))
    return low, high
