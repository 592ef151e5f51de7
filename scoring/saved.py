"""Parsed logs as one JSON file, to score again without the folders. Loading it runs no code."""

import dataclasses
import json
import math
import typing
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.rules import RULESETS

from . import files
from .eval_log import EvalLog
from .findings import Findings, Kind
from .trials import Pool, Record, Trial

FORMAT = "algorithmic-efficiency parsed logs"
FORMAT_VERSION = 1
_LIMIT_MB = 512
_NAMES = ("submission", "study", "workload", "framework", "name")
_COLUMNS = ("values", "seconds", "submission_seconds", "steps", "global_steps")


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
                "record": {k: v for k, v in vars(trial.record).items() if v is not None},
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
    return json.dumps(content) + "\n"


def load(path: Path, findings: Findings) -> Pool:
    content = files.read_object(path, _LIMIT_MB)
    remedy = "Save it again with --submission_directory and --save_results_to_filename."
    if content.get("format") != FORMAT:
        raise InputError(f"{path} does not hold saved results. {remedy}")
    if (version := content.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version!r}, not {FORMAT_VERSION}. {remedy}")
    try:
        for kind, items in content["findings"].items():
            for item in items:
                findings.add(Kind[kind.upper()], item)
        trials = tuple(map(_trial, content["trials"]))
        names = {*map(_text, content["submissions"]), *(trial.submission for trial in trials)}
        if not trials:
            raise ValueError("no trials")
        return Pool(submissions=tuple(sorted(names)), trials=trials, scope=_text(content["scope"]))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error!r}). {remedy}") from None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not text")
    return value


def _trial(entry: dict[str, Any]) -> Trial:
    columns = np.array([entry[key] for key in _COLUMNS], dtype=float)
    if columns.ndim != 2 or not columns.size or np.isinf(columns).any() or (columns[1:] < 0).any():
        raise ValueError("evaluations that no run can have written")
    record = Record(**entry["record"])
    for field in dataclasses.fields(Record):
        kinds = typing.get_args(field.type)
        if not isinstance(getattr(record, field.name), (*kinds, int) if float in kinds else kinds):
            raise TypeError(f"{field.name} has the wrong type")
    if record.ruleset not in (None, *RULESETS):
        raise ValueError(f"unknown ruleset {record.ruleset}")
    return Trial(
        **{key: _text(entry[key]) for key in _NAMES},
        log=EvalLog(_text(entry["metric"]), *columns),
        record=record,
        hyperparameters=dict(entry["hyperparameters"]),
    )
