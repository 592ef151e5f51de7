"""Reads the JSON files beside a trial's logs, of this harness or of the official one.

Any of them may be missing or damaged, and the trial can still be scored.
"""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import files, json_files
from algorithmic_efficiency.results import identity_v1, layout, metadata, stored_files, study_notes
from algorithmic_efficiency.results import summary as summaries
from algorithmic_efficiency.results.dependencies import CODE_CHANGED, Dependency
from algorithmic_efficiency.results.trial_folders import natural_order
from algorithmic_efficiency.rules import RULESETS, higher_is_better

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
    # As in the summary, but "failed" also if only a study knows of the crash, and "killed" for a
    # trial whose process has gone without writing its summary. "refused" is for one that was
    # stopped because its code had changed.
    status: str | None = None
    end_reason: str | None = None
    error: str | None = None
    workload: str | None = None
    framework: str | None = None
    metric: str | None = None
    # Only where the metric's name implies the other direction.
    better: Literal["higher", "lower"] | None = None
    target: float | None = None
    budget_s: float | None = None
    budget_steps: float | None = None
    step_hint: float | None = None
    # Whether --workload_options set the step hint, which a budget in steps follows.
    has_own_step_hint: bool | None = None
    # Only for the official harness, which does not record why a trial ended.
    max_global_steps: float | None = None
    # The trial's own seed, or for the official harness the run's.
    seed: int | None = None
    submission_hash: str | None = None
    workload_hash: str | None = None
    dependencies: tuple[Dependency, ...] = ()
    clock_warnings: tuple[str, ...] = ()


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
    remarks, names = [], sorted(names, key=natural_order)
    for name in names:
        if match := _SIDE_FILE.fullmatch(name):
            try:
                limit_mib = summaries.LIMIT_MIB if name == layout.SUMMARY else 1
                content = stored_files.read_object(folder / name, limit_mib)
            except InputError as error:
                remarks.append(str(error).replace(str(folder / name), name).rstrip("."))
            else:
                found.setdefault(match[1] or match[2], []).append(content)
    launches = found.get("meta_data", [{}])
    meta, flags, summary, hyperparameters = (
        found.get(kind, [{}])[-1] for kind in ("meta_data", "flags", "summary", "hparams")
    )
    has_ended = summary.get("end_reason") if summary else layout.EVALUATION_LOG in names
    failure = None if has_ended else study_notes.failure_of(folder)
    status, cause = _status_and_error(folder, summary, failure)
    planned = summary.get("identity") or (failure and failure.identity)
    identity = identity_v1.with_stable_keys(planned) if isinstance(planned, dict) else {}
    facts = _as_metadata(identity) | meta
    harness = _text(facts, "harness")
    ruleset = _text(facts, "tuning_ruleset") or _text(flags, "tuning_ruleset")
    options = identity.get("workload_options") or flags.get("workload_options")
    record = Record(
        harness=harness and f"{harness} {_text(meta, 'harness_version') or ''}".strip(),
        hardware=", then ".join(dict.fromkeys(filter(None, map(_hardware, launches)))) or None,
        data_hash=_text(facts, "data_hash"),
        version=_text(facts, "benchmark_version"),
        ruleset=ruleset if ruleset in RULESETS else None,
        unofficial_reason=next(
            (
                _text(launch, "unofficial_reason") or "no reason recorded"
                for launch in launches
                if launch.get("official") is False
            ),
            None,
        ),
        status=status,
        end_reason=_text(summary, "end_reason"),
        error=cause,
        workload=_text(meta, "workload.name") or _text(flags, "workload"),
        framework=_text(meta, "framework") or _text(flags, "framework"),
        metric=_text(facts, "workload.target_metric_name"),
        better=_better(facts),
        target=_number(facts, "workload.validation_target_value"),
        budget_s=_number(facts, "workload.max_allowed_runtime_sec"),
        budget_steps=_number(facts, "workload.budget_steps"),
        step_hint=_number(facts, "workload.step_hint"),
        has_own_step_hint=any(re.match(r"\s*step_hint\s*=", o) for o in _texts(options)) or None,
        max_global_steps=None if harness else _number(flags, "max_global_steps"),
        seed=_seed(summary, facts, flags),
        submission_hash=_text(facts, "submission_hash"),
        workload_hash=_text(identity, "workload_hash"),
        dependencies=_dependencies(summary, remarks),
        clock_warnings=_texts(summary.get("clock_warnings")),
    )
    return SideFiles(record, hyperparameters, summary, meta, flags, remarks)


def _status_and_error(
    folder: Path, summary: dict[str, Any], failure: study_notes.Failure | None
) -> tuple[str | None, str | None]:
    status, error = summaries.status_of(summary), _text(summary, "error")
    if CODE_CHANGED in (cause := failure.cause if failure else error or ""):
        return "refused", cause
    if status == "running":
        lock = layout.trial_lock(folder.resolve())
        # Without a lock file, this may be the copy of a trial that is still running elsewhere.
        if files.is_locked(lock) or not (failure or lock.exists()):
            return "running", None
        return "killed", failure.cause if failure else "its process has gone"
    if failure:
        return "failed", error or failure.cause
    return status if isinstance(status, str) else None, error


def _as_metadata(identity: dict[str, Any]) -> dict[str, Any]:
    """Returns what stands in for the metadata, which a trial that crashed early has not written."""
    if not identity:
        return {}
    names = identity_v1.KEYS_IN_METADATA | {
        "validation_target": "workload.validation_target_value",
        "step_hint": "workload.step_hint",
        "higher_is_better": "workload.higher_is_better",
    }
    return {"harness": metadata.HARNESS} | {names.get(k, k): v for k, v in identity.items()}


def _better(facts: dict[str, Any]) -> Literal["higher", "lower"] | None:
    metric, rises = (
        _text(facts, "workload.target_metric_name"),
        facts.get("workload.higher_is_better"),
    )
    if not metric or not isinstance(rises, bool) or rises == higher_is_better(metric):
        return None
    return "higher" if rises else "lower"


def _seed(summary: dict[str, Any], facts: dict[str, Any], flags: dict[str, Any]) -> int | None:
    seeds = [summary.get("seed"), facts.get("trial_seed")]
    if not facts.get("harness"):
        # The official harness takes --rng_seed=0 for no seed.
        seeds += [facts.get("rng_seed"), flags.get("rng_seed") or None]
    return next((seed for seed in seeds if type(seed) is int), None)


def _dependencies(summary: dict[str, Any], remarks: list[str]) -> tuple[Dependency, ...]:
    if not (listed := summary.get("dependencies")):
        return ()
    try:
        return tuple(json_files.validate(listed, list[Dependency], layout.SUMMARY))
    except InputError as error:
        remarks.append(str(error).rstrip("."))
        return ()


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list) else ()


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
