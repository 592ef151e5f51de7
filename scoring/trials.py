"""What is known about a trial: its evaluations, and what the files beside them record."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.rules import RULESETS

from . import files
from .eval_log import EvalLog

_SIDE_FILE = re.compile(r"(meta_data|flags)_\d+\.json|(hparams|summary)\.json")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """What a run wrote about itself. None wherever it is silent."""

    # None for the official harness, which does not name itself.
    harness: str | None = None
    hardware: str | None = None
    data_hash: str | None = None
    version: str | None = None
    ruleset: str | None = None
    unofficial_reason: str | None = None
    status: str | None = None
    workload: str | None = None
    framework: str | None = None
    metric: str | None = None
    target: float | None = None
    budget_s: float | None = None
    budget_steps: float | None = None
    step_hint: float | None = None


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
    # Includes those without a readable trial.
    submissions: tuple[str, ...]
    trials: tuple[Trial, ...]
    # What the scored folder is: a pool, submission, study, workload or trial.
    scope: str


def natural_order(name: str) -> list[Any]:
    """A sort key that puts trial_2 before trial_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def read_side_files(folder: Path, names: Iterable[str]) -> tuple[Record, dict[str, Any], list[str]]:
    """The record, the hyperparameters, and remarks on files that could not be read."""
    found: dict[str, list[dict[str, Any]]] = {}
    remarks = []
    for name in sorted(names, key=natural_order):
        if match := _SIDE_FILE.fullmatch(name):
            try:
                content = files.read_object(folder / name)
            except InputError as error:
                remarks.append(str(error).replace(str(folder / name), name).rstrip("."))
            else:
                found.setdefault(match[1] or match[2], []).append(content)
    launches = found.get("meta_data", [{}])
    meta, flags, summary, hyperparameters = (
        found.get(kind, [{}])[-1] for kind in ("meta_data", "flags", "summary", "hparams")
    )
    harness = _text(meta, "harness")
    ruleset = _text(meta, "tuning_ruleset") or _text(flags, "tuning_ruleset")
    record = Record(
        harness=harness and f"{harness} {_text(meta, 'harness_version') or ''}".strip(),
        hardware=", then ".join(dict.fromkeys(filter(None, map(_hardware, launches)))) or None,
        data_hash=_text(meta, "data_hash"),
        version=_text(meta, "benchmark_version"),
        ruleset=ruleset if ruleset in RULESETS else None,
        unofficial_reason=next(
            (
                _text(launch, "unofficial_reason") or "no reason recorded"
                for launch in launches
                if launch.get("official") is False
            ),
            None,
        ),
        status=_text(summary, "status"),
        workload=_text(meta, "workload.name") or _text(flags, "workload"),
        framework=_text(meta, "framework") or _text(flags, "framework"),
        metric=_text(meta, "workload.target_metric_name"),
        target=_number(meta, "workload.validation_target_value"),
        budget_s=_number(meta, "workload.max_allowed_runtime_sec"),
        budget_steps=_number(meta, "workload.budget_steps"),
        step_hint=_number(meta, "workload.step_hint"),
    )
    return record, hyperparameters, remarks


def _hardware(meta: dict[str, Any]) -> str | None:
    device, gpu = _text(meta, "device"), _text(meta, "gpu_model_name")
    if gpu and device in (None, "cuda"):
        count = _number(meta, "device_count") or _number(meta, "gpu_count") or 1
        return f"{count:g} x {gpu}"
    if not (cpu := _text(meta, "cpu_model_name")):
        return None
    count = _number(meta, "device_count") or _number(meta, "world_size") or 1
    return f"{cpu} ({device or 'cpu'}{f' x {count:g}' if count > 1 else ''})"


def _text(source: dict[str, Any], key: str) -> str | None:
    value = source.get(key)
    return value if isinstance(value, str) and value else None


def _number(source: dict[str, Any], key: str) -> float | None:
    value = source.get(key)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if value is not None and is_number and abs(value) < 2**63 else None
