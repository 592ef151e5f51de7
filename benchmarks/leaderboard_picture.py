"""Draws docs/leaderboard.png: the reference results, beside speed-ups published at scale.

python -m benchmarks.leaderboard_picture
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from algorithmic_efficiency.scoring import drawing
from algorithmic_efficiency.scoring.comparison.board import ALL
from benchmarks.compare_validity import LM, reference_board

FILE = Path(__file__).parent.parent / "docs" / "leaderboard.png"
# Each panel's workload and title, the source of its published figures, and their ranges.
PANELS = (
    (ALL, "All four workloads", "AlgoPerf 2024, over NAdamW", {"shampoo": (1.39, 1.39)}),
    (
        LM,
        "The language model",
        "130M parameters (arXiv 2509.02046)",
        {"muon": (1.32, 1.42), "soap": (1.27, 1.41), "nadamw": (0.99, 1.18), "lion": (0.91, 1.15)},
    ),
)
OURS, PUBLISHED = drawing.COLOURS[:2]
TICKS = (0.25, 0.5, 0.7, 1, 1.4, 2, 2.8)


def draw() -> Figure:
    ranking = reference_board().ranking
    figure = Figure(figsize=(9, 1.5 + 0.24 * len(ranking)), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for panel, (workload, title, source, published) in zip(panels, PANELS, strict=True):
        for row, standing in enumerate(ranking):
            found, theirs = standing.speedups[workload], published.get(standing.name)
            y = row - 0.17 if theirs else row
            ends = np.clip([found.low, found.high], TICKS[0], None)
            panel.plot(ends, [y, y], color=OURS, linewidth=4, alpha=0.35, solid_capstyle="butt")
            panel.plot(found.value, y, "o", color=OURS, markersize=5)
            if theirs:
                panel.plot(theirs, [row + 0.2] * 2, "|-", color=PUBLISHED, markeredgewidth=2)
        panel.axvline(1, color="black", linewidth=0.9)
        panel.set(xscale="log", title=title, xlabel="Speed-up over equally tuned AdamW")
        panel.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS])
        panel.xaxis.set_minor_locator(NullLocator())
        keys = Line2D([], [], color=OURS, marker="o"), Line2D([], [], color=PUBLISHED, marker="|")
        labels = "algoeff compare, 95% interval", f"Published: {source}"
        panel.legend(keys, labels, loc="upper center", bbox_to_anchor=(0.5, -0.12), fontsize=9)
    panels[0].set_yticks(range(len(ranking)), [standing.name for standing in ranking])
    panels[0].set_ylim(len(ranking) - 0.4, -0.7)
    return figure


if __name__ == "__main__":
    with drawing.styled():
        draw().savefig(FILE, dpi=130)
