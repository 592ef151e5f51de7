"""Formats results as text, in the same way for the terminal, the tables and the report."""

import math
from typing import NamedTuple

from algorithmic_efficiency.io.terminal import plain

from .bootstrap import CONFIDENCE
from .findings import Kind
from .leaderboard import Leaderboard, RankedSubmission
from .times import Outcome, WorkloadResult

_ALERT_ITEMS = 4


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def amount(value: float, unit: str) -> str:
    """Formats a number of seconds or steps."""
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


def speedup(entry: RankedSubmission) -> str:
    ratio = entry.time_vs_baseline
    if math.isnan(ratio) or entry.time_vs_baseline_is == "both missed":
        return "-"
    # The speed-up is the inverse, so an upper bound on the time is a lower one here.
    sign = {"upper bound": ">", "lower bound": "<", "approximate": "~"}
    return f"{sign.get(entry.time_vs_baseline_is, '')}{1 / ratio:.2f}x"


def speedup_notes(board: Leaderboard) -> list[str]:
    """Returns the sentences that explain the column of speed-ups."""
    if not (board.baseline and board.ranking):
        return []
    in_steps = ", and mean fewer steps, not less time" if board.config.score_on == "steps" else ""
    meanings = {
        ">": "> is a lower bound, because the baseline missed a target",
        "<": "< is an upper bound, because the submission missed a target",
        "~": "~ is neither exact nor a bound, because both missed targets",
    }
    signs = {speedup(entry)[0] for entry in board.ranking}
    notes = [f"Speed-ups are over {board.baseline}{in_steps}."]
    if used := [meaning for sign, meaning in meanings.items() if sign in signs]:
        notes.append(f"A miss is charged the whole budget: {'; '.join(used)}.")
    if any("both missed" in entry.baseline_bounds.values() for entry in board.ranking):
        notes.append("A workload that both missed counts as a tie. Ties alone give no speed-up.")
    return notes


def alert(kind: Kind, items: list[str]) -> str:
    """Returns a finding as one sentence, to stand beside the ranking."""
    more = f"; and {len(items) - _ALERT_ITEMS} more" if items[_ALERT_ITEMS:] else ""
    return f"{kind.heading}: {'; '.join(items[:_ALERT_ITEMS])}{more}."


def alerts(board: Leaderboard) -> list[str]:
    return [alert(kind, items) for kind, items in board.findings if kind.affects_ranking]


def no_time(cell: WorkloadResult, *details: str) -> str:
    """Returns why the median is not a time, with how many studies did reach the target."""
    word = "unfinished" if cell.is_unfinished else "miss"
    if cell.goal.validation_target is None:
        word = "no target"
    else:
        details = (f"{cell.studies_reached} of {len(cell.studies)} hit", *details)
    return f"{word} ({', '.join(details)})" if details else word


def median(board: Leaderboard, submission: str, workload: str, unit: str) -> str:
    """Returns the median seconds or steps to the target, for a table of times."""
    value = board.median(submission, workload, unit)
    return (
        no_time(board.results[submission, workload]) if math.isinf(value) else amount(value, unit)
    )


def cost(outcome: Outcome, unit: str) -> str:
    """Returns one trial's seconds or steps to the target."""
    return "unfinished" if outcome.is_unfinished else amount(outcome.cost(unit), unit)


def best_value(board: Leaderboard, submission: str, workload: str) -> str:
    """Returns the best validation value of the median study's best trial."""
    config = board.config
    value = board.results[submission, workload].median_trial(config.score_on, config.trial_rule)
    return f"{value.best_value:.5g}" if value.trial.has_evaluations else "-"


def result(board: Leaderboard, submission: str, workload: str) -> str:
    """Returns the seconds and steps to the target, or how close a miss came."""
    if (submission, workload) not in board.results:
        return "no data"
    seconds, steps = (board.median(submission, workload, unit) for unit in ("seconds", "steps"))
    if math.isinf(seconds):
        best = best_value(board, submission, workload)
        return no_time(board.results[submission, workload], *[f"best {best}"] * (best != "-"))
    in_steps = "" if math.isnan(steps) else f", {amount(steps, 'steps')} steps"
    return f"{amount(seconds, 'seconds')} s{in_steps}"


def target(board: Leaderboard, workload: str) -> str:
    goal = board.benchmark.goals[workload]
    if goal.validation_target is None:
        return f"{goal.metric}, no target"
    return f"{goal.metric} {'>=' if goal.higher_is_better else '<='} {goal.validation_target}"


def reached(board: Leaderboard, submission: str) -> str:
    scored = board.benchmark.scored
    count = sum(math.isfinite(board.median(submission, name, "seconds")) for name in scored)
    return f"{count} of {len(scored)}"


def verdict(board: Leaderboard) -> str:
    """Returns a sentence on who won, and how sure that is."""
    first, second, *_ = board.ranking
    if first.score == 0:
        if all(reached(board, name).startswith("0 ") for name in board.submissions):
            return "No winner: no submission reached a target."
        return "No winner: the held-out rules cancel every time."
    if second.rank == 1:
        tied = [plain(entry.submission) for entry in board.ranking if entry.rank == 1]
        return f"{', '.join(tied[:-1])} and {tied[-1]} tie for first place."
    text = f"{plain(first.submission)} wins on {board.config.score_on} to target"
    if (share := first.beats.get(second.submission)) is not None:
        text += f", and beats {plain(second.submission)} in {chance(share)} of bootstrap draws"
    return f"{text}."


def _ranking_table(board: Leaderboard) -> Table:
    """Returns the leaderboard, without the columns that would be empty."""
    ranking = board.ranking
    columns = {
        "Rank": [str(entry.rank) for entry in ranking],
        "Submission": [entry.submission for entry in ranking],
        "Score": [f"{entry.score:.4f}" for entry in ranking],
    }
    if any(entry.interval for entry in ranking):
        columns[f"{CONFIDENCE:.0%} interval"] = [
            "{:.2f} to {:.2f}".format(*s.interval) if s.interval else "-" for s in ranking
        ]
        columns["Beats next"] = [
            chance(entry.beats[competitor]) if competitor in entry.beats else "-"
            for entry, competitor in zip(ranking, [*board.submissions[1:], ""], strict=True)
        ]
    if len(board.benchmark.scored) > 1:
        columns["Targets"] = [reached(board, name) for name in board.submissions]
    if board.baseline:
        columns["Speed-up"] = list(map(speedup, ranking))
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
            [name, *(median(board, name, workload, unit) for workload in workloads)]
            for name in board.submissions
        ],
    )


def results(board: Leaderboard, workloads: list[str]) -> Table:
    """Returns a row for each submission and workload, for what is not ranked."""
    rows = []
    for workload in workloads:
        for name in board.submissions:
            if cell := board.results.get((name, workload)):
                successes = f"{cell.studies_reached} of {len(cell.studies)}"
                rows.append(
                    [
                        name,
                        workload,
                        target(board, workload),
                        result(board, name, workload),
                        successes,
                    ]
                )
    return Table(["Submission", "Workload", "Target", "Time to target", "Studies reached"], rows)


def main_table(board: Leaderboard) -> Table:
    return _ranking_table(board) if board.ranking else results(board, board.workloads)
