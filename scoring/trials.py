"""What is known about a trial: its evaluations, and what the files beside them record."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from algorithmic_efficiency.results.eval_log import EvalLog
from algorithmic_efficiency.results.side_files import Record


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    submission: str
    study: str
    workload: str
    framework: str
    name: str
    log: EvalLog
    record: Record
    hyperparameters: dict[str, Any]
    # For the report's diagnostics. Saved results have neither.
    folder: Path | None = None
    costs: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.submission}/{self.study}/{self.workload}/{self.name}"

    @property
    def has_evaluations(self) -> bool:
        """False for a trial that crashed or was stopped before its first evaluation."""
        return len(self.log.values) > 0

    @property
    def cut_short_by(self) -> str | None:
        """Why the trial has not used its budget though it could still be continued, or None."""
        record = self.record
        if record.status in ("running", "interrupted"):
            return record.status
        if record.status == "refused":
            return "refused, since its code had changed"
        is_cut_off = record.end_reason == "max_global_steps" and record.status != "diverged"
        # The official scripts always set the flag, to the step hint.
        if (limit := record.max_global_steps) and limit < (record.step_hint or math.inf):
            is_cut_off = bool((self.log.global_steps >= limit).any())
        return "stopped by --max_global_steps" if is_cut_off else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pool:
    """The submissions that are scored against each other, and their trials."""

    # Includes those without a readable trial.
    submissions: tuple[str, ...]
    trials: tuple[Trial, ...]
    # What the scored folder is: a pool, submission, study, workload or trial.
    scope: str
