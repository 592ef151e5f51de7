"""What a study's records say about its trials that failed.

A trial that crashes on import or in init_optimizer_state leaves no folder, and one that is killed
cannot update its summary. Only the study that started it knows of the failure.
"""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.results import identity_v1, layout, stored_files
from algorithmic_efficiency.results.layout import TrialPath

# <submission>/study_<i>/<workload>_<framework>/trial_<k>
_TRIAL_DEPTH = 4


class Failure(NamedTuple):
    cause: str
    # The settings that the study gave the trial, under the keys of an `Identity`.
    identity: dict[str, Any]


def failure_of(trial_folder: Path) -> Failure | None:
    """Returns how the trial's last launch failed, if a study has noted that it did."""
    resolved = trial_folder.resolve()
    if len(resolved.parents) < _TRIAL_DEPTH:
        return None
    study = resolved.parents[_TRIAL_DEPTH - 1]
    name = resolved.relative_to(study).as_posix()
    if (cause := _cause(study / layout.STUDY_NOTES / f"{name}.json")) is None:
        return None
    return Failure(cause, _planned_identity(study, name))


def failed_without_folder(folder: Path) -> list[Path]:
    """Returns the folders that such trials would have. `folder` is a study's, or one inside it."""
    resolved, found = folder.resolve(), []
    for depth, study in enumerate([resolved, *resolved.parents][:_TRIAL_DEPTH]):
        notes = study / layout.STUDY_NOTES / resolved.relative_to(study)
        for note in sorted(notes.glob("*/" * (_TRIAL_DEPTH - depth - 1) + "trial_*.json")):
            trial_folder = folder / note.relative_to(notes).with_suffix("")
            if not trial_folder.exists() and _cause(note) is not None:
                found.append(trial_folder)
    return found


def _cause(note: Path) -> str | None:
    if not note.exists():
        return None
    fields = stored_files.read_object(note)
    return (
        str(fields.get("detail") or "no cause noted") if fields.get("state") == "failed" else None
    )


def _planned_identity(study: Path, trial: str) -> dict[str, Any]:
    # A trial counts as a miss even if nothing else is known about it.
    with contextlib.suppress(InputError, LookupError, TypeError, ValueError, AttributeError):
        record, path = (
            stored_files.read_object(study / layout.STUDY_FILE, 64),
            TrialPath.parse(trial),
        )
        planned = {**record["settings"], **record["workloads"][path.workload]}
        return identity_v1.with_stable_keys(planned, "workload")
    return {}
