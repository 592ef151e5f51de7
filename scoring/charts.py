"""Figures of several panels with one legend, each kept together with the data that it shows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from algorithmic_efficiency.io.terminal import plain

from . import drawing

# In inches.
_LEFT, _BOTTOM, _TITLE, _GAP_ACROSS, _GAP_DOWN = 0.85, 0.55, 0.3, 0.2, 0.8

Style = dict[str, Any]


class Chart(NamedTuple):
    """A figure that has yet to be saved, with the data that it shows."""

    # Part of its files' names.
    name: str
    title: str
    caption: str
    figure: Figure
    data: pd.DataFrame


def frame(
    titles: Sequence[str],
    keys: Sequence[tuple[str, Style]],
    *,
    columns: int = 3,
    gap_in: float = _GAP_ACROSS,
) -> tuple[Figure, list[Axes]]:
    """Returns a panel for each title, and a legend. A layout engine would be slower."""
    columns = 2 if len(titles) == 4 else min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    panel_height = 3.1 if len(titles) == 1 else 2.4
    top = _TITLE if any(titles) else 0.15
    height = rows * panel_height + (rows - 1) * _GAP_DOWN + _BOTTOM + top
    height = max(height, 0.21 * len(keys) + 0.5)
    labels = [drawing.label(name) for name, _ in keys]
    right = drawing.WIDTH_IN - 0.7 - 0.074 * max([8, *map(len, labels)])
    width = (right - _LEFT - (columns - 1) * gap_in) / columns
    figure = Figure(figsize=(drawing.WIDTH_IN, height))
    spec = figure.add_gridspec(
        rows,
        columns,
        left=_LEFT / drawing.WIDTH_IN,
        right=right / drawing.WIDTH_IN,
        bottom=_BOTTOM / height,
        top=1 - top / height,
        wspace=gap_in / width,
        hspace=_GAP_DOWN / panel_height,
    )
    panels = [figure.add_subplot(spec[divmod(i, columns)]) for i in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        room = int(width * 14)
        text = plain(title) if len(title) <= room else f"{plain(title)[: room - 1]}\u2026"
        panel.set_title(text, loc="left", fontsize=9.5, y=1)
    if keys:
        legend = figure.legend(
            [Line2D([], [], **{"linewidth": 1.8, **style}) for _, style in keys],
            # Older matplotlib hides a label that starts with an underscore.
            ["-"] * len(keys),
            loc="upper left",
            bbox_to_anchor=((right + 0.1) / drawing.WIDTH_IN, 1 - top / height),
            borderaxespad=0,
            labelspacing=0.45,
        )
        for text_box, label in zip(legend.get_texts(), labels, strict=True):
            text_box.set_text(label)
    return figure, panels


def label_left(panels: Sequence[Axes], label: str) -> None:
    """Labels the vertical axis that the panels share, once in each row."""
    for panel in panels:
        if (spec := panel.get_subplotspec()) and spec.is_first_col():
            panel.set_ylabel(drawing.label(label))
        else:
            panel.tick_params(labelleft=False, which="both")
