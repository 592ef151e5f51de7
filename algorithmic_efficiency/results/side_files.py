"""Reads the JSON files beside a trial's logs, of this harness or of the official one.

Any of them may be missing or damaged, and the trial can still be scored.
"""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.results import stored_files
from algorithmic_efficiency.results.trial_folders import natural_order
from algorithmic_efficiency.rules import RULESETS

_SIDE_FILE = re.compile(r"(meta_data|flags)_\d+\.json|(hparams|summary)\.json")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """What a run recorded about itself, with None for whatever it did not.

    The fields' names are keys in files of saved results, so none may be renamed.
    """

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


class SideFiles(NamedTuple):
    record: Record
    # The content of each kind of file, from the trial's last launch. Empty if there is none.
    hyperparameters: dict[str, Any]
    summary: dict[str, Any]
    metadata: dict[str, Any]
    flags: dict[str, Any]
    # A phrase for each file that could not be read.
    remarks: list[str]


def read(folder: Path, names: Iterable[str]) -> SideFiles:
    """Reads the side files among `names`, which are the files in the trial's `folder`."""
    found: dict[str, list[dict[str, Any]]] = {}
    remarks = []
    for name in sorted(names, key=natural_order):
        if match := _SIDE_FILE.fullmatch(name):
            try:
                content = stored_files.read_object(folder / name)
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
    return SideFiles(record, hyperparameters, summary, meta, flags, remarks)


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
