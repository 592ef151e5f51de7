"""Checks an evaluation log against what else its trial has recorded.

A log that has lost, gained or changed rows is still a valid CSV file, so only a second record can
show the damage. That is the summary, or else the copy of each evaluation in measurements.csv.
"""

import csv
import io
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency import rules
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.results import eval_log, identity_v1, layout, stored_files
from algorithmic_efficiency.results.eval_log import EvalLog

# A spreadsheet keeps at least this many digits of a number that it was not told to round.
_DIGITS = 6
_TOLERANCE = 10.0**-_DIGITS


def checksum(log: EvalLog) -> str:
    """Returns a checksum of all that scoring reads from the log."""
    values = np.where(np.isfinite(log.values), log.values, np.nan)
    rows = zip(log.steps.tolist(), log.seconds.tolist(), values.tolist(), strict=True)
    text = "".join(f"{n:.0f},{s:.{_DIGITS}g},{v:.{_DIGITS}g}\n" for n, s, v in rows)
    return f"{zlib.crc32(text.encode()):08x}"


def disagreement(folder: Path, log: EvalLog, summary: Mapping[str, Any]) -> str | None:
    """Returns a phrase on how the log differs from its trial's other records, or None.

    Args:
        folder: The trial's folder.
        log: Its evaluations. A trial without a log has an empty one.
        summary: The content of summary.json in any format version, or {} if there is none.
    """
    # While a trial runs, its summary stays as it was at the launch.
    is_running = summary.get("status") == "running"
    if not is_running:
        problem = with_summary(log, summary)
        if problem or summary.get("evaluation_checksum"):
            return problem
    return _with_full_log(folder, log, may_be_behind=is_running)


def with_summary(log: EvalLog, summary: Mapping[str, Any]) -> str | None:
    """Returns how the log differs from the summary of a launch that has ended, or None."""

    def number(key: str) -> float | None:
        return value if isinstance(value := summary.get(key), int | float) else None

    said, count = f"{layout.SUMMARY} says", len(log.values)
    seconds, steps = number("time_to_target_s"), number("steps_to_target")
    if seconds is not None and steps is not None:
        at_that_step = log.seconds[log.steps == steps]
        if not _is_close(at_that_step, seconds).any():
            return (
                f"{said} that the target was reached after {steps:.0f} steps and {seconds:.2f} s, "
                "and the log has no such evaluation"
            )
        if (first := _first_hit(log, summary)) != steps and first is not None:
            return f"{said} that the target was reached after {steps:.0f} steps, not {first:.0f}"
    if (recorded := number("evaluation_count")) not in (None, count):
        return f"{said} that there were {recorded} evaluations, and the log has {count}"
    if (last_step := number("global_step")) is not None and (log.global_steps > last_step).any():
        return f"{said} that the trial ended at step {last_step:.0f}, and the log goes on after it"
    if (best := number("best_validation_value")) is not None:
        finite = log.values[np.isfinite(log.values)]
        own = finite.max if _goal(log, summary).higher_is_better else finite.min
        if not finite.size or not _is_close(own(), best):
            return f"{said} that the best value was {best:.6g}, which is not the log's best"
    if summary.get("evaluation_checksum") and summary["evaluation_checksum"] != checksum(log):
        return f"the log's steps, times or values do not match the checksum in {layout.SUMMARY}"
    return None


def _goal(log: EvalLog, summary: Mapping[str, Any]) -> rules.Goal:
    """Returns a goal with the target and the direction that the summary names."""
    recorded = summary.get("identity")
    identity = identity_v1.with_stable_keys(recorded) if isinstance(recorded, dict) else {}
    target = identity.get("validation_target")
    rises = identity.get("higher_is_better", rules.higher_is_better(log.metric))
    return rules.goal_in_steps(
        log.metric,
        target if isinstance(target, int | float) else None,
        steps=1,
        eval_period=1,
        better="higher" if rises else "lower",
    )


def _first_hit(log: EvalLog, summary: Mapping[str, Any]) -> float | None:
    """Returns the steps after which the log meets the target that the summary names, if it does."""
    meets = _goal(log, summary).meets_target(log.values)
    return float(log.steps[meets.argmax()]) if meets.any() else None


def _with_full_log(folder: Path, log: EvalLog, may_be_behind: bool) -> str | None:
    if (copy := _evaluations_in_full_log(folder, log.metric)) is None:
        return None
    own, shared = len(log.values), min(len(log.values), len(copy.values))
    same = _is_close(log.seconds[:shared], copy.seconds[:shared])
    same &= _is_close(log.values[:shared], copy.values[:shared])
    same &= _is_close(log.steps[:shared], copy.steps[:shared]) | np.isnan(log.steps[:shared])
    # An evaluation is written to one file and then to the other, and a kill may come in between.
    if abs(own - len(copy.values)) > may_be_behind:
        return f"{layout.FULL_LOG} has {len(copy.values)} evaluations, and the log has {own}"
    if not same.all():
        return f"evaluation {same.argmin() + 1} of the log differs from that in {layout.FULL_LOG}"
    return None


def _evaluations_in_full_log(folder: Path, metric: str) -> EvalLog | None:
    """Returns None unless the file is there as it was written. Scoring does not depend on it."""
    path, column = folder / layout.FULL_LOG, f"validation/{metric}"
    if not path.exists():
        return None
    try:
        text = stored_files.decode(stored_files.read_bytes(path, eval_log.FULL_LOG_LIMIT_MIB), path)
        lines = csv.reader(io.StringIO(text[: text.rfind("\n") + 1]))
        header = next(lines, [])
        names = [n for n in (column, "score", "global_step", "counted_steps") if n in header]
        marker, positions = header.index("total_duration"), list(map(header.index, names))
        rows = [[float(row[i] or "nan") for i in positions] for row in lines if row[marker]]
    except (InputError, ValueError, IndexError, csv.Error):
        return None
    if not rows:
        return None
    return EvalLog.of_columns(dict(zip(names, np.array(rows).T, strict=True)), metric)


def holds_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> bool:
    """Returns whether the evaluation log at `path` has these rows, and no others."""
    try:
        columns = eval_log.read_columns(path)[0] if path.exists() else {}
    except InputError:
        return False
    if not rows:
        return not columns
    return all(
        name in columns
        and len(columns[name]) == len(rows)
        and _is_close(columns[name], np.array([row.get(name) for row in rows], float)).all()
        for name in {name for row in rows for name in row}
    )


def _is_close(first: np.ndarray, second: np.ndarray | float) -> np.ndarray:
    return np.isclose(first, second, rtol=_TOLERANCE, atol=0, equal_nan=True)
