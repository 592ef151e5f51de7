"""Reads all that a trial's folder holds at one moment, whether or not it could be scored."""

import dataclasses
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency import rules
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.results import (
    agreement,
    eval_log,
    layout,
    side_files,
    stored_files,
    sweep_record,
    trial_folders,
)
from algorithmic_efficiency.results.eval_log import EvalLog

Columns = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class StoredTrial:
    folder: Path
    submission: str
    study: int
    # None where neither the folders' names nor the side files tell.
    workload: str | None
    metric: str | None
    framework: str | None
    number: int | None
    side_files: side_files.SideFiles
    # Empty unless the trial is a sweep's.
    grid_values: dict[str, Any]
    evaluations: Columns
    # A phrase for each irregularity in the files.
    remarks: list[str]
    # measurements.csv can be large, so only its size and checksum at that moment are kept.
    full_log_size: int
    full_log_checksum: int

    @property
    def hyperparameters(self) -> dict[str, Any]:
        recorded = self.side_files.summary.get("hyperparameters")
        return (
            recorded if recorded and isinstance(recorded, dict) else self.side_files.hyperparameters
        )

    @property
    def settings(self) -> dict[str, Any]:
        """The hyperparameters, and the values of a sweep's axes."""
        own, axes = self.hyperparameters, self.grid_values
        # Such as an optimizer's argument `steps`. A summary has a list as its text.
        hidden = [n for n in own if n in axes and own[n] != axes[n] and not isinstance(own[n], str)]
        return own | {f"hyperparameters/{name}": own[name] for name in hidden} | axes

    @property
    def seed(self) -> int | None:
        """The trial's own seed. The official harness does not record it."""
        files = self.side_files
        return _first_integer(files.summary.get("seed"), files.metadata.get("trial_seed"))

    @property
    def rng_seed(self) -> int | None:
        """The run's base seed."""
        files = self.side_files
        return _first_integer(
            *(f.get("rng_seed") for f in (files.summary, files.metadata, files.flags))
        )

    def read_steps(self) -> tuple[Columns, list[str]]:
        """Returns the rows that the submission had logged when the trial was read, and remarks.

        Raises:
            InputError: If those rows are no longer in the file. Rows added since do no harm.
        """
        path = self.folder / layout.FULL_LOG
        if not self.full_log_size:
            return {}, []
        content = _full_log(self.folder)[: self.full_log_size]
        if zlib.crc32(content) != self.full_log_checksum:
            raise InputError(
                f"{path} has been rewritten or removed since these results were loaded, so its "
                "rows may not belong to their trials and evaluations. Call load_results again."
            )
        columns, remarks = eval_log.parse_full_log(content, path)
        return _without_harness_rows(columns), remarks


def read(folder: Path, directory: Path) -> StoredTrial:
    """Reads the trial in `folder`. Its submission is named by its path inside `directory`."""
    names = trial_folders.listing(folder)[1]
    beside = side_files.read(folder, names)
    evaluations: Columns = {}
    remarks: list[str] = []
    named = layout.WORKLOAD_FOLDER.fullmatch(folder.parent.name)
    workload = named[1] if named else beside.record.workload
    goal = rules.default_goal(workload or "")
    metric = goal.metric if goal else beside.record.metric
    if layout.EVALUATION_LOG in names:
        evaluations, remarks = eval_log.read_columns(folder / layout.EVALUATION_LOG, metric)
    if metric:
        log = EvalLog.of_columns(evaluations, metric) or EvalLog.of_rows([], metric)
        if problem := agreement.disagreement(folder, log, beside.summary):
            remarks.append(f"{layout.EVALUATION_LOG} disagrees with its trial: {problem}")
    if named or folder != directory:
        submission, study = _submission_and_study(folder.parent.parent, directory)
    else:
        submission, study = folder.name, 0
    numbered = layout.TRIAL_FOLDER.fullmatch(folder.name)
    full_log = _full_log(folder)
    return StoredTrial(
        folder=folder,
        submission=submission,
        study=study,
        workload=workload,
        metric=metric,
        framework=named[2] if named else beside.record.framework,
        number=int(numbered[1]) if numbered else _first_integer(beside.summary.get("trial")),
        side_files=beside,
        grid_values=sweep_record.columns_of(folder),
        evaluations=evaluations,
        remarks=beside.remarks + remarks,
        full_log_size=len(full_log),
        full_log_checksum=zlib.crc32(full_log),
    )


def _submission_and_study(folder: Path, directory: Path) -> tuple[str, int]:
    submission, study = trial_folders.submission_and_study(folder)
    own_folder = folder.parent if layout.STUDY_FOLDER.fullmatch(folder.name) else folder
    if own_folder.parent.is_relative_to(directory):
        # An --experiment_name may have several levels, and the last alone need not be unique.
        submission = (own_folder.parent.relative_to(directory) / submission).as_posix()
    return submission, int(re.sub(r"\D", "", study))


def _first_integer(*values: Any) -> int | None:
    return next((value for value in values if type(value) is int), None)


def _full_log(folder: Path) -> bytes:
    path = folder / layout.FULL_LOG
    return stored_files.read_bytes(path, eval_log.FULL_LOG_LIMIT_MIB) if path.exists() else b""


def _without_harness_rows(columns: Columns) -> Columns:
    """Drops the evaluations and the final row with the score, and the columns only they fill."""
    if not columns:
        return {}
    filled = {
        name: ~np.isnan(column) if column.dtype == float else column.astype(bool)
        for name, column in columns.items()
    }
    never = np.zeros(len(next(iter(columns.values()))), dtype=bool)
    is_evaluation = filled.get("accumulated_submission_time", never) | filled.get(
        "total_duration", never
    )
    own = [rows for name, rows in filled.items() if name not in eval_log.HARNESS_COLUMNS]
    is_final = filled.get("score", never) & ~np.any([never, *own], axis=0)
    # A submission may log a "score" of its own, but only the harness counts the preemptions.
    kept = ~(is_evaluation | (is_final & filled.get("preemption_count", never)))
    if not kept.any():
        return {}
    return {
        name: column[kept]
        for name, column in columns.items()
        if filled[name][kept].any() or not filled[name].any()
    }
