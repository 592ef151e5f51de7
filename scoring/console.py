"""The results as they appear in the terminal."""

import math
import re

from algorithmic_efficiency.io import terminal

from . import wording
from .leaderboard import Leaderboard


def render(board: Leaderboard) -> str:
    parts = [f"{board.benchmark}."]
    notes = list(board.notes)
    if board.ranking:
        parts += _times(board)
        if board.baseline:
            notes.append(f"Speed-ups are over {board.baseline}.")
        notes.insert(0, wording.verdict(board))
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
        table = terminal.table(short if len(set(short)) == len(short) else header, rows)
        rule = ", before the held-out rules" if board.benchmark.held_out else ""
        parts.append(f"{unit.capitalize()} to target{rule}:\n{table}")
    return parts


def _comparison(board: Leaderboard, name: str) -> str:
    entry = next(entry for entry in board.ranking if entry.submission == name)
    unit, baseline = board.config.score_on, board.baseline or ""
    rows = [
        [
            workload,
            *(wording.amount(board.median(who, workload, unit), unit) for who in (name, baseline)),
            "-" if math.isnan(ratio) else f"{ratio:.4f}",
        ]
        for workload, ratio in entry.baseline_ratios.items()
    ]
    table = terminal.table(["Workload", name, baseline, "Ratio"], rows)
    if math.isnan(mean := entry.time_vs_baseline):
        return table
    return f"{table}\n" + terminal.plain(
        f"{name} takes {mean:.4f} of the {unit} of {baseline} (geometric mean): "
        f"{abs(1 - mean):.1%} {'faster' if mean <= 1 else 'slower'}, "
        f"a speed-up of {wording.speedup(entry)}."
    )
