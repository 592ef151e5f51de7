"""Compares a stored trial's evaluation log with its checkpoint, which holds every evaluation."""

import logging
from collections.abc import Sequence
from pathlib import Path

from algorithmic_efficiency.checkpoint import archive
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.results import agreement, eval_log, layout, trial_log
from algorithmic_efficiency.results.eval_log import EvalLog
from algorithmic_efficiency.results.summary import Summary
from algorithmic_efficiency.training.progress import Row

_log = logging.getLogger(__name__)


def repair_finished(folder: Path, summary: Summary) -> None:
    """Restores a finished trial's log from its last checkpoint if they differ, or else warns.

    The caller must hold the trial's lock or its study's.
    """
    if not (metric := summary.identity.get("metric")):
        return
    path, rows = folder / layout.EVALUATION_LOG, _rows_of_last_checkpoint(folder, summary)
    if rows is not None and not agreement.with_summary(
        EvalLog.of_rows(rows, metric), vars(summary)
    ):
        if not agreement.holds_rows(path, rows):
            found = path.read_bytes() if path.exists() else b""
            trial_log.restore_evaluations(folder, rows, found, summary.launches)
    elif problem := agreement.disagreement(folder, _read(folder, metric), vars(summary)):
        _log.warning(
            "The log in %s disagrees with its trial: %s. No checkpoint can mend it. Restore the "
            "files that the run wrote, or delete the trial's folder to run it again.",
            folder,
            problem,
        )


def check_checkpoint(folder: Path, summary: Summary, rows: Sequence[Row]) -> None:
    """Raises InputError if the summary confirms the log, and the checkpoint's `rows` differ."""
    metric = summary.identity.get("metric")
    if not (metric and summary.evaluation_checksum) or summary.status == "running":
        return
    log = _read(folder, metric)
    if agreement.with_summary(log, vars(summary)):
        return
    if agreement.checksum(log.first(len(rows))) != agreement.checksum(
        EvalLog.of_rows(rows, metric)
    ):
        raise InputError(
            f"The newest checkpoint in {folder} has other evaluations than the trial's log and "
            "summary, so it seems to be another trial's. Restore the trial's own, or delete it to "
            "resume from the one before."
        )


def _rows_of_last_checkpoint(folder: Path, summary: Summary) -> list[Row] | None:
    """Returns the evaluations in the newest checkpoint, or None if it may lack some."""
    step, newest = next(iter(archive.finished_folders(folder).items()), (None, None))
    if newest is None or not (summary.evaluation_checksum or step == summary.global_step):
        return None
    try:
        with archive.Archive(newest) as saved:
            return [row for _, row in saved.progress()["eval_results"]]
    except archive.DAMAGE:
        return None


def _read(folder: Path, metric: str) -> EvalLog:
    try:
        return eval_log.read(folder / layout.EVALUATION_LOG, metric)[0]
    except (InputError, eval_log.UnusableLogError):
        return EvalLog.of_rows([], metric)
