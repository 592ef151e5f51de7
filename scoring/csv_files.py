"""The official scorer's CSV files, and ours in the same form."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from . import profiles
from .csv_text import as_csv
from .leaderboard import Leaderboard
from .times import WorkloadResult

_SUMMARY_HEADER = (
    "",
    "workload",
    "trial",
    "val target metric name",
    "val target metric value",
    "val target reached",
    "best metric value on val",
    "time to best eval on val (s)",
    "time to target on val (s)",
    "step_time (s)",
    "step_hint",
    # Ours, after the official ones.
    "study",
    "steps to target on val",
)


def summaries(board: Leaderboard) -> Iterator[tuple[str, str]]:
    """Yields each submission's name and its table of trials."""
    rows: dict[str, list[list[object]]] = defaultdict(list)
    for (submission, _), result in board.results.items():
        rows[submission] += _summary_rows(result)
    for name in board.pool.submissions:
        yield name, as_csv(_SUMMARY_HEADER, ([i, *row] for i, row in enumerate(rows[name])))


def _increases(columns: list[np.ndarray]) -> np.ndarray:
    """Returns each value minus the one before it in its column, or minus 0 for the first."""
    zero = np.zeros(1)
    before = [part for column in columns for part in (zero[: len(column)], column[:-1])]
    return np.concatenate(columns) - np.concatenate(before)


def _summary_rows(result: WorkloadResult) -> list[list[object]]:
    outcomes = result.outcomes
    logs = [outcome.trial.log for outcome in outcomes]
    seconds = _increases([log.submission_seconds for log in logs])
    steps = _increases([log.global_steps for log in logs])
    usable = (steps > 0) & (seconds >= 0)
    step_time = float(np.median(seconds[usable] / steps[usable])) if usable.any() else math.nan
    rows: list[list[object]] = []
    for outcome in outcomes:
        trial, reached, best = outcome.trial, outcome.reached_row, outcome.best_row
        clock = trial.log.submission_seconds
        rows.append(
            [
                f"{trial.workload}_{trial.framework}",
                trial.name,
                f"validation/{result.goal.metric}",
                result.goal.validation_target,
                reached is not None,
                outcome.best_value,
                math.nan if best is None else float(clock[best]),
                math.inf if reached is None else float(clock[reached]),
                step_time,
                result.goal.step_hint or None,
                trial.study,
                outcome.cost("steps"),
            ]
        )
    return rows


def times(board: Leaderboard, unit: str) -> str:
    workloads = sorted(board.benchmark.counted)
    return as_csv(
        ["submission", *workloads],
        (
            [name, *(board.median(name, workload, unit) for workload in workloads)]
            for name in board.pool.submissions
        ),
    )


def scores(board: Leaderboard) -> str:
    return as_csv(["submission", "score"], ([s.submission, s.score] for s in board.ranking))


def performance_profiles(board: Leaderboard) -> str:
    taus = profiles.taus()
    return as_csv(
        ["submission", *taus.tolist()],
        (
            [s.submission, *profiles.profile(np.array(list(s.ratios.values())), taus).tolist()]
            for s in board.ranking
        ),
    )


def speedups(board: Leaderboard) -> str:
    unit, baseline = board.config.score_on, board.baseline or ""
    return as_csv(
        ["submission", "baseline", "workload", unit, f"baseline_{unit}", "ratio", "ratio_is"],
        (
            [
                entry.submission,
                baseline,
                workload,
                board.median(entry.submission, workload, unit),
                board.median(baseline, workload, unit),
                ratio,
                entry.baseline_bounds[workload],
            ]
            for entry in board.ranking
            if entry.submission != baseline and board.config.comparison in (None, entry.submission)
            for workload, ratio in entry.baseline_ratios.items()
        ),
    )
