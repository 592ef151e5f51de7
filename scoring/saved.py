"""Parsed logs as one JSON file, to score again without the folders. Loading it runs no code."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any, Literal

import numpy as np

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.results import stored_files
from algorithmic_efficiency.results.eval_log import EvalLog
from algorithmic_efficiency.results.side_files import Record
from algorithmic_efficiency.rules import RULESETS

from .findings import Findings, Kind
from .trials import Pool, Trial

FORMAT = "algorithmic-efficiency parsed logs"
# Version 2 adds trials without evaluations, fields of `Record`, and kinds of findings.
FORMAT_VERSION = 2
_LIMIT_MIB = 512
_REMEDY = "Save it again with --submission_directory and --save_results_to_filename."
_NAMES = ("submission", "study", "workload", "framework", "name")
_COLUMNS = ("values", "seconds", "submission_seconds", "steps", "global_steps")


@dataclasses.dataclass
class _SavedTrial:
    submission: str
    study: str
    workload: str
    framework: str
    name: str
    record: Record
    hyperparameters: dict[str, Any]
    metric: str
    # JSON has no NaN, so None stands for it.
    values: list[float | None]
    seconds: list[float | None]
    submission_seconds: list[float | None]
    steps: list[float | None]
    global_steps: list[float | None]


@dataclasses.dataclass
class _SavedPool:
    scope: Literal["pool", "submission", "study", "workload", "trial"]
    submissions: list[str]
    findings: dict[str, list[str]]
    trials: list[_SavedTrial]


def dumps(pool: Pool, findings: Findings) -> str:
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "scope": pool.scope,
        "submissions": pool.submissions,
        "findings": {kind.name.lower(): items for kind, items in findings},
        "trials": [
            {
                **{key: getattr(trial, key) for key in _NAMES},
                "record": {k: v for k, v in vars(trial.record).items() if v not in (None, ())},
                "hyperparameters": trial.hyperparameters,
                "metric": trial.log.metric,
                **{
                    key: [None if math.isnan(x) else x for x in getattr(trial.log, key).tolist()]
                    for key in _COLUMNS
                },
            }
            for trial in pool.trials
        ],
    }
    return json.dumps(content, default=dataclasses.asdict) + "\n"


def load(path: Path, findings: Findings) -> Pool:
    """Returns the pool in a file that `dumps` made, and adds the findings that were saved."""
    content = stored_files.read_object(path, _LIMIT_MIB)
    if content.get("format") != FORMAT:
        raise InputError(f"{path} does not hold saved results. {_REMEDY}")
    if (version := content.get("format_version")) not in (1, FORMAT_VERSION):
        raise InputError(
            f"{path} has format version {version!r}, and this release reads up to "
            f"{FORMAT_VERSION}. {_REMEDY}"
        )
    saved = json_files.validate(content, _SavedPool, f"{path} is damaged", remedy=_REMEDY)
    try:
        for kind, items in saved.findings.items():
            for item in items:
                findings.add(Kind[kind.upper()], item)
        trials = tuple(map(_trial, saved.trials))
        if not trials:
            raise ValueError("it has no trials")
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}. {_REMEDY}") from None
    names = {*saved.submissions, *(trial.submission for trial in trials)}
    return Pool(submissions=tuple(sorted(names)), trials=trials, scope=saved.scope)


def _trial(saved: _SavedTrial) -> Trial:
    columns = np.array([getattr(saved, key) for key in _COLUMNS], dtype=float)
    if (
        not (columns.size or saved.record.status)
        or np.isinf(columns).any()
        or (columns[1:] < 0).any()
    ):
        raise ValueError("it has evaluations that no run can have written")
    if saved.record.ruleset not in (None, *RULESETS):
        raise ValueError(f"the ruleset {saved.record.ruleset!r} is unknown")
    return Trial(
        **{key: getattr(saved, key) for key in _NAMES},
        log=EvalLog(saved.metric, *columns),
        record=saved.record,
        hyperparameters=saved.hyperparameters,
    )
