"""What is known about a trial: its evaluations, and what the files beside them record."""

import dataclasses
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

    @property
    def label(self) -> str:
        return f"{self.submission}/{self.study}/{self.workload}/{self.name}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pool:
    """The submissions that are scored against each other, and their trials."""

    # Includes those without a readable trial.
    submissions: tuple[str, ...]
    trials: tuple[Trial, ...]
    # What the scored folder is: a pool, submission, study, workload or trial.
    scope: str
