"""Figures of the diagnostics and of the three costs, from plain DataFrames of one workload.

Each function takes a table with the columns that `api.Results` gives it, and one more, `by`, that
labels the curves. Rows of the same label, such as those of several seeds, are averaged. `colours`
has the labels to show, in order. Call the functions inside `drawing.styled()`.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from algorithmic_efficiency.results import diagnostics as columns
from algorithmic_efficiency.results.trial_folders import natural_order

from . import drawing
from .charts import Chart, frame

_NORMS = {
    columns.GRAD_NORM: "Gradient norm",
    columns.UPDATE_NORM: "Update norm",
    columns.WEIGHT_NORM: "Weight norm",
}
_CURVES = {columns.LOSS: "Training loss", columns.LEARNING_RATE: "Learning rate", **_NORMS}
_COSTS = {
    "optimizer_state_bytes": "Optimizer state",
    "peak_memory_bytes": "Peak memory",
    "optimizer_share": "Optimizer's share of a step",
}
_MAX_NAMED_LAYERS = 60
_LABEL_LENGTH = 46


def draw(
    steps: pd.DataFrame,
    trials: pd.DataFrame,
    colours: Mapping[str, str],
    *,
    by: str = "submission",
    dashes: Mapping[str, Any] | None = None,
) -> list[Chart]:
    """Returns those of `curves`, `layers` and `costs` that have anything to show."""
    charts = (
        curves(steps, colours, by=by, dashes=dashes),
        layers(steps, colours, by=by),
        costs(trials, colours, by=by),
    )
    return [chart for chart in charts if chart]


def curves(
    steps: pd.DataFrame,
    colours: Mapping[str, str],
    *,
    by: str = "submission",
    dashes: Mapping[str, Any] | None = None,
) -> Chart | None:
    """Plots the loss, the learning rate and the three norms against the step.

    The data has a row for each label and step. `dashes` may give a label's matplotlib line style.
    """
    groups = [name for name in steps if name.startswith(f"{columns.LEARNING_RATE}/")]
    steps = steps.reset_index(drop=True)
    rows = _shown(steps, by, colours, [*_CURVES, *groups])
    if rows.empty:
        return None
    data = _mean_by_step(rows.assign(global_step=steps["global_step"]), by)
    own = {n: [c for c in data if c == n or c.startswith(f"{n}/")] for n in _CURVES}
    shown = {name: found for name, found in own.items() if found}
    styles = {
        label: {"color": colours[label], "linestyle": (dashes or {}).get(label, "-")}
        for label in data[by].unique()
    }
    # A warm-up's first update is next to 0, and would flatten the rest on a log scale.
    later = data[data["global_step"] > 0]
    titles = [_CURVES[name] for name in shown]
    figure, panels = frame(titles, list(styles.items()), gap_in=0.65)
    for panel, (name, found) in zip(panels, shown.items(), strict=True):
        is_log = name != columns.LEARNING_RATE and _make_log(panel, "y", later[name])
        for label, style in styles.items():
            line = data[data[by] == label]
            for column in found:
                marker = "." if line[column].count() == 1 else ""
                values = _drawable(line[column], is_log)
                panel.plot(line["global_step"], values, linewidth=1.2, marker=marker, **style)
        if is_log:
            panel.set_ylim(*_log_limits(_drawable(data[name], True), _drawable(later[name], True)))
        panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
        panel.set_xlabel("Step")
    caption = (
        "The loss and the gradient are those of one training batch, before clipping. "
        "A line is missing where its submission's step does not show the value."
    )
    return Chart("diagnostics", "During training", caption, figure, _without_prefix(data))


def layers(
    steps: pd.DataFrame, colours: Mapping[str, str], *, by: str = "submission"
) -> Chart | None:
    """Plots each layer's three norms, as their medians over training.

    The data has a row for each label and layer.
    """
    wanted = [name for name in steps if name.startswith(tuple(f"{norm}/" for norm in _NORMS))]
    rows = _shown(steps, by, colours, wanted)
    if rows.empty:
        return None
    medians = rows.replace(np.inf, np.nan).groupby(by, sort=False).median()
    names = sorted({name.split("/", 2)[2] for name in medians}, key=natural_order)
    norms = [norm for norm in _NORMS if any(name.startswith(f"{norm}/") for name in medians)]
    data = pd.DataFrame(
        {by: label, "layer": layer} | {norm: row.get(f"{norm}/{layer}", np.nan) for norm in norms}
        for label, row in medians.iterrows()
        for layer in names
    ).dropna(subset=norms, how="all")
    dot: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 4, "alpha": 0.85}
    styles = {label: {"color": colours[label], **dot} for label in medians.index}
    figure, panels = frame([_NORMS[norm] for norm in norms], list(styles.items()), gap_in=0.25)
    _list_down_the_side(figure, panels, names, row_in=0.17)
    places = data["layer"].map({name: place for place, name in enumerate(names)})
    for panel, norm in zip(panels, norms, strict=True):
        values = _drawable(data[norm], _make_log(panel, "x", data[norm]))
        for label, style in styles.items():
            own = data[by] == label
            panel.plot(values[own], places[own], **style)
    caption = "The median over the logged steps. The layers are in the order of their names."
    return Chart("layers", "By layer", caption, figure, _without_prefix(data))


def costs(
    trials: pd.DataFrame, colours: Mapping[str, str], *, by: str = "submission"
) -> Chart | None:
    """Plots the optimizer state's size, the peak memory and the optimizer's share of a step.

    The data has a row for each label.
    """
    rows = _shown(trials, by, colours, list(_COSTS))
    if rows.empty:
        return None
    data = rows.groupby(by, sort=False).mean().reindex(columns=list(_COSTS)).reset_index()
    figure, panels = frame(list(_COSTS.values()), [], gap_in=0.25)
    _list_down_the_side(figure, panels, list(data[by]), row_in=0.26, right=0.99)
    for panel, name in zip(panels, _COSTS, strict=True):
        values = data[name]
        bars = panel.barh(data.index, values.fillna(0), 0.62, color=list(data[by].map(colours)))
        panel.bar_label(bars, [_cost(name, value) for value in values], padding=4, fontsize=9)
        panel.set(xlim=(0, 1.35 * values.fillna(0).max() or 1), xticks=[])
        panel.spines["bottom"].set_visible(False)
        panel.grid(visible=False)
    caption = (
        "Peak memory is a GPU's, or on a CPU the whole process's. The optimizer's share is unknown "
        "where it is compiled together with the gradient, as it is in JAX."
    )
    return Chart("costs", "What a step costs", caption, figure, data)


def _shown(
    table: pd.DataFrame, by: str, colours: Mapping[str, str], wanted: list[str]
) -> pd.DataFrame:
    """Returns `by` and the wanted columns, without those rows and columns that have no number."""
    present = [name for name in wanted if name in table]
    if not present:
        return pd.DataFrame()
    table = table.reset_index(drop=True)
    values = table.loc[table[by].isin(list(colours)), present].apply(pd.to_numeric, errors="coerce")
    values = values.dropna(how="all").dropna(axis=1, how="all")
    places = {label: place for place, label in enumerate(colours)}
    rows = pd.concat([table.loc[values.index, [by]], values], axis=1)
    return rows.sort_values(by, key=lambda labels: labels.map(places), kind="stable")


def _mean_by_step(rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """Returns the means. Where a trial has diverged or ended, that of the others would mislead."""
    groups = rows.groupby([by, "global_step"])
    counts = groups.count()
    means = groups.mean().where(counts == counts.groupby(by).transform("max"))
    return means.loc[list(rows[by].unique())].reset_index().astype({"global_step": int})


def _without_prefix(data: pd.DataFrame) -> pd.DataFrame:
    renamed = data.rename(columns=lambda name: name.removeprefix(columns.PREFIX))
    return renamed.reset_index(drop=True)


def _make_log(panel: Axes, direction: str, values: pd.Series) -> bool:
    """Gives the "x" or "y" axis a log scale if the values span a wide range."""
    positive = values[(values > 0) & np.isfinite(values)]
    if (values < 0).any() or not positive.max() > 20 * positive.min():
        return False
    panel.set(**{f"{direction}scale": "log"})
    axis = panel.xaxis if direction == "x" else panel.yaxis
    axis.set_major_locator(LogLocator(numticks=5))
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter(NullFormatter())
    return True


def _log_limits(values: pd.Series, later: pd.Series) -> tuple[float, float]:
    return max(values.min(), later.min() / 10) / 1.5, values.max() * 1.5


def _drawable(values: pd.Series, is_log: bool) -> pd.Series:
    return values.where(np.isfinite(values) & ((values > 0) | (not is_log)))


def _list_down_the_side(
    figure: Figure, panels: list[Axes], names: list[str], row_in: float, right: float | None = None
) -> None:
    """Gives the panels a row for each name, and the figure the room for them."""
    labels = [drawing.label(name, _LABEL_LENGTH) for name in names]
    legend_in = sum(0.21 * len(legend.get_texts()) + 0.5 for legend in figure.legends)
    height = max(row_in * min(len(names), _MAX_NAMED_LAYERS) + 0.7, legend_in)
    figure.set_figheight(height)
    left, top = (0.3 + 0.074 * max(map(len, labels))) / drawing.WIDTH_IN, 1 - 0.3 / height
    bottom = (0.35 if figure.legends else 0.1) / height
    right = right or panels[-1].get_position().x1
    gap = 0.025
    width = (right - left - gap * (len(panels) - 1)) / len(panels)
    every = math.ceil(len(names) / _MAX_NAMED_LAYERS)
    for place, panel in enumerate(panels):
        panel.set_position((left + place * (width + gap), bottom, width, top - bottom))
        panel.set_yticks(range(0, len(names), every), labels[::every])
        panel.set_ylim(len(names) - 0.5, -0.5)
        panel.tick_params(labelleft=place == 0, left=False)


def _cost(name: str, value: float) -> str:
    if math.isnan(value):
        return "unknown"
    if name == "optimizer_share":
        return f"{value:.1%}"
    power = min(int(math.log(max(value, 1), 1024)), 3)
    return f"{value / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"
