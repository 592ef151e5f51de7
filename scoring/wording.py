"""How results read, in the same way in the terminal, the tables and the report."""

import math
from typing import NamedTuple

from algorithmic_efficiency.io.terminal import plain

from .bootstrap import CONFIDENCE
from .leaderboard import Leaderboard, Standing


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def amount(value: float, unit: str) -> str:
    """A number of seconds or steps."""
    if math.isnan(value):
        return "no data"
    if math.isinf(value):
        return "miss"
    if unit == "steps" or value >= 1000:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.3g}"


def chance(share: float) -> str:
    # A bootstrap over a few studies cannot show that something is certain.
    return "<1%" if share < 0.005 else ">99%" if share >= 0.995 else f"{share:.0%}"


def speedup(standing: Standing) -> str:
    ratio = standing.time_vs_baseline
    return "-" if math.isnan(ratio) else f"{1 / ratio:.2f}x"


def best_value(board: Leaderboard, submission: str, workload: str) -> str:
    """The best validation value of the median study's winner."""
    options = board.options
    value = board.cells[submission, workload].typical(options.score_on, options.trial_rule)
    return f"{value.best_value:.5g}"


def result(board: Leaderboard, submission: str, workload: str) -> str:
    """Seconds and steps to the target, or how close a miss came."""
    if (submission, workload) not in board.cells:
        return "no data"
    seconds, steps = (board.median(submission, workload, unit) for unit in ("seconds", "steps"))
    if math.isinf(seconds):
        verdict = "no target" if board.benchmark.targets[workload].value is None else "miss"
        return f"{verdict} (best {best_value(board, submission, workload)})"
    in_steps = "" if math.isnan(steps) else f", {amount(steps, 'steps')} steps"
    return f"{amount(seconds, 'seconds')} s{in_steps}"


def goal(board: Leaderboard, workload: str) -> str:
    target = board.benchmark.targets[workload]
    if target.value is None:
        return f"{target.metric}, no target"
    return f"{target.metric} {'>=' if target.higher_is_better else '<='} {target.value}"


def reached(board: Leaderboard, submission: str) -> str:
    scored = board.benchmark.scored
    count = sum(math.isfinite(board.median(submission, name, "seconds")) for name in scored)
    return f"{count} of {len(scored)}"


def verdict(board: Leaderboard) -> str:
    """Who won, and how sure that is."""
    first, second, *_ = board.standings
    if first.score == 0:
        if all(reached(board, name).startswith("0 ") for name in board.submissions):
            return "No winner: no submission reached a target."
        return "No winner: the held-out rules cancel every time."
    if second.rank == 1:
        tied = [plain(standing.submission) for standing in board.standings if standing.rank == 1]
        return f"{', '.join(tied[:-1])} and {tied[-1]} tie for first place."
    text = f"{plain(first.submission)} wins on {board.options.score_on} to target"
    if (share := first.beats.get(second.submission)) is not None:
        text += f", and beats {plain(second.submission)} in {chance(share)} of bootstrap draws"
    return f"{text}."


def ranking(board: Leaderboard) -> Table:
    """The leaderboard, without the columns that would be empty."""
    standings = board.standings
    columns = {
        "Rank": [str(standing.rank) for standing in standings],
        "Submission": [standing.submission for standing in standings],
        "Score": [f"{standing.score:.4f}" for standing in standings],
    }
    if any(standing.interval for standing in standings):
        columns[f"{CONFIDENCE:.0%} interval"] = [
            "{:.2f} to {:.2f}".format(*s.interval) if s.interval else "-" for s in standings
        ]
        columns["Beats next"] = [
            chance(standing.beats[rival]) if rival in standing.beats else "-"
            for standing, rival in zip(standings, [*board.submissions[1:], ""], strict=True)
        ]
    if len(board.benchmark.scored) > 1:
        columns["Targets"] = [reached(board, name) for name in board.submissions]
    if board.baseline:
        columns["Speed-up"] = list(map(speedup, standings))
    header = list(columns)
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    if len(workloads := scored_with_data(board)) <= 2:
        header += workloads
        for row, name in zip(rows, board.submissions, strict=True):
            row += [result(board, name, workload) for workload in workloads]
    return Table(header, rows)


def scored_with_data(board: Leaderboard) -> list[str]:
    return [name for name in board.workloads if name in board.benchmark.scored]


def times(board: Leaderboard, unit: str) -> Table:
    workloads = scored_with_data(board)
    return Table(
        ["Submission", *workloads],
        [
            [name, *(amount(board.median(name, workload, unit), unit) for workload in workloads)]
            for name in board.submissions
        ],
    )


def results(board: Leaderboard, workloads: list[str]) -> Table:
    """One row for each submission and workload, for what is not ranked."""
    rows = []
    for workload in workloads:
        for name in board.submissions:
            if cell := board.cells.get((name, workload)):
                costs = cell.costs("seconds", board.options.trial_rule)
                hits = f"{sum(map(math.isfinite, costs))} of {len(costs)}"
                rows.append(
                    [name, workload, goal(board, workload), result(board, name, workload), hits]
                )
    return Table(["Submission", "Workload", "Target", "Time to target", "Studies hit"], rows)


def main_table(board: Leaderboard) -> Table:
    return ranking(board) if board.standings else results(board, board.workloads)
