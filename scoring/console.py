"""The results as they appear in the terminal."""

import math
import re

from algorithmic_efficiency.io import terminal

from . import wording
from .findings import Kind
from .leaderboard import Bound, Leaderboard

_HITS = re.compile(r"(\d+) of (\d+) hit")


def render(board: Leaderboard) -> str:
    parts = [f"{board.benchmark}."]
    notes = list(board.notes)
    if board.ranking:
        parts += _times(board)
        notes += wording.speedup_notes(board)
        notes.insert(0, wording.verdict(board))
    # The other warnings go only to stderr, but nothing in the table would hint at this one.
    notes += [wording.alert(k, items) for k, items in board.findings if k is Kind.DISTURBED_CLOCK]
    parts.append(terminal.table(*wording.main_table(board)))
    parts.append("\n".join(map(terminal.plain, notes)))
    if board.config.comparison and board.ranking:
        parts.append(_comparison(board, board.config.comparison))
    return "\n\n".join(filter(None, parts))


def _times(board: Leaderboard) -> list[str]:
    """Returns tables of the times that the ranking has no room for."""
    parts = []
    if others := [name for name in board.workloads if name not in board.benchmark.counted]:
        parts.append("Outside the score:\n" + terminal.table(*wording.results(board, others)))
    unit = board.config.score_on
    header, rows = wording.times(board, unit)
    if len(wording.scored_with_data(board)) > 2:
        short = [re.sub(r"^(imagenet|librispeech)_", "", name) for name in header]
        # To fit a terminal's width.
        narrow = [[name, *(_HITS.sub(r"\1/\2", cell) for cell in cells)] for name, *cells in rows]
        hits = " (in brackets, the studies that hit)" if narrow != rows else ""
        table = terminal.table(short if len(set(short)) == len(short) else header, narrow)
        rule = ", before the held-out rules" if board.benchmark.held_out else ""
        parts.append(f"{unit.capitalize()} to target{rule}{hits}:\n{table}")
    return parts


def _comparison(board: Leaderboard, name: str) -> str:
    entry = next(entry for entry in board.ranking if entry.submission == name)
    unit, baseline = board.config.score_on, board.baseline or ""
    rows = [
        [
            workload,
            *(wording.median(board, who, workload, unit) for who in (name, baseline)),
            _ratio(ratio, entry.baseline_bounds[workload]),
        ]
        for workload, ratio in entry.baseline_ratios.items()
    ]
    table = terminal.table(["Workload", name, baseline, "Ratio"], rows)
    if wording.speedup(entry) == "-":
        return table
    mean, bound = entry.time_vs_baseline, entry.time_vs_baseline_is
    words = {"upper bound": "at most ", "lower bound": "at least ", "approximate": "roughly "}
    # Below 1, the lower the ratio, the larger the gain.
    inverse = words | {"upper bound": "at least ", "lower bound": "at most "}
    better, worse = ("faster", "slower") if unit == "seconds" else ("fewer steps", "more steps")
    share = words.get(bound, "") + f"{mean:.4f}"
    change = (inverse if mean <= 1 else words).get(bound, "") + f"{abs(1 - mean):.1%}"
    return f"{table}\n" + terminal.plain(
        f"{name} takes {share} of the {unit} of {baseline} (geometric mean): "
        f"{change} {better if mean <= 1 else worse}, "
        f"a speed-up of {wording.speedup(entry)}."
    )


def _ratio(ratio: float, bound: Bound) -> str:
    sign = {"upper bound": "<", "lower bound": ">", "both missed": "~"}.get(bound, "")
    return "-" if math.isnan(ratio) else f"{sign}{ratio:.4f}"
