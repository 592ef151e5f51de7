"""A study's own records, in its folder .study: what it was started with, and each trial's status.

study.json holds a `StudyRecord` and its `format_version`. For each trial, trials/<its folder>.json
says what last happened to it, and trials/<its folder>.log has its output. dependencies/ has the
files and packages that each submission and workload has used.
"""

import contextlib
import dataclasses
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.distributed.signals import STOP_SIGNALS
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import files, json_files, text
from algorithmic_efficiency.results import identity, identity_v1, layout, summary
from algorithmic_efficiency.results.dependencies import Dependencies, Owner, SharedDependencies
from algorithmic_efficiency.results.identity import Identity
from algorithmic_efficiency.results.layout import TrialPath
from algorithmic_efficiency.results.summary import Summary
from algorithmic_efficiency.study.plan import StudyPlan

FORMAT_VERSION = 2
# Long enough for the trials of a killed command to save and exit.
_LOCK_WAIT_S = 10
_REMEDY = "The file is damaged. Restore it, or use another folder."

State = Literal["done", "running", "queued", "failed", "waiting"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyRecord:
    """What must stay the same once trials have started."""

    settings: Identity
    # Both by name.
    submissions: dict[str, Identity]
    workloads: dict[str, Identity]
    # The trials' folders, relative to the study's.
    trials: list[str]


@dataclasses.dataclass(frozen=True)
class _Note:
    state: State
    detail: str = ""
    slurm_job: str | None = None


@dataclasses.dataclass(frozen=True)
class TrialStatus(_Note):
    summary: Summary | None = None


class StudyStore:
    def __init__(self, study_folder: Path) -> None:
        self.study_folder, self.folder = study_folder, study_folder / layout.STUDY_RECORDS
        self._record_file, self._lock_file = study_folder / layout.STUDY_FILE, self.folder / "lock"

    def read(self) -> StudyRecord:
        """Returns the content of study.json, which is empty for a study that has not begun."""
        path = self._record_file
        try:
            fields = json_files.read(
                path, dict[str, Any], limit_mib=64, newest_version=FORMAT_VERSION, remedy=_REMEDY
            )
        except text.MissingFileError:
            return StudyRecord(settings={}, submissions={}, workloads={}, trials=[])
        if fields.get("format_version") == 1:
            old = json_files.validate(fields, _Version1, path, remedy=_REMEDY)
            fields |= _with_stable_keys(old, self.study_folder)
        return json_files.validate(fields, StudyRecord, path, remedy=_REMEDY)

    def trials(self) -> list[TrialPath]:
        """Returns every trial that the study has ever planned."""
        try:
            return [TrialPath.parse(folder) for folder in self.read().trials]
        except ValueError:
            raise InputError(f"{self._record_file} lists a wrong folder. {_REMEDY}") from None

    def check(self, now: StudyRecord) -> None:
        """Raises InputError if `now` differs from study.json in a way that affects begun trials."""
        then, root = self.read(), self.study_folder
        begun = [path for path in self.trials() if self._has_begun(path)]
        if begun and (command := then.settings.get("command", "study")) != now.settings["command"]:
            raise InputError(
                f"{root} holds the trials of `algoeff {command}`. Choose another --experiment_dir."
            )
        if begun:
            _compare(f"The study in {root}", then.settings, now.settings, "Go back to that")
        for name in now.submissions.keys() & {path.submission for path in begun}:
            remedy = f"Enter it as NEW_NAME=PATH, or delete {root / name} to run it afresh"
            old, new = then.submissions.get(name, {}), now.submissions[name]
            _compare(f"The submission {name}", old, new, remedy)
        for name in now.workloads.keys() & {path.workload for path in begun}:
            old, new = then.workloads.get(name, {}), now.workloads[name]
            _compare(f"The workload {name}", old, new, "Go back to that")
        for folder in sorted({*now.trials} - {*then.trials}):
            if (root / folder).exists():
                raise InputError(
                    f"{root / folder} was not made by this study. Move it away, or choose another "
                    "--experiment_dir."
                )

    def _has_begun(self, path: TrialPath) -> bool:
        return self.trial_folder(path).exists() or self._read_note(path).state == "queued"

    def add(self, plan: StudyPlan, now: StudyRecord) -> None:
        """Writes the plan's points, and adds `now`, which has passed `check`, to study.json."""
        then = self.read()
        for name, submission in now.submissions.items():
            if identity.changes(then.submissions.get(name, submission), submission):
                # Failures of the earlier code say nothing about this one.
                shutil.rmtree(self.study_folder / layout.STUDY_NOTES / name, ignore_errors=True)
        owners: dict[Owner, dict[str, Identity]] = {
            "submission": now.submissions,
            "workload": now.workloads,
        }
        for owner, names in owners.items():
            for name in names:
                if not self.binding_dependencies(owner, name):
                    self._dependencies_file(owner, name).unlink(missing_ok=True)
        plan.write_points()
        merged = StudyRecord(
            settings=now.settings,
            submissions=then.submissions | now.submissions,
            workloads=then.workloads | now.workloads,
            trials=sorted({*then.trials, *now.trials}),
        )
        _write(self._record_file, {"format_version": FORMAT_VERSION, **vars(merged)})

    def shared_dependencies(self, submission: str, workload: str) -> SharedDependencies:
        """Returns the record of the code that the trials of this submission and workload run."""
        return SharedDependencies(
            {
                "submission": self._dependencies_file("submission", submission),
                "workload": self._dependencies_file("workload", workload),
            }
        )

    def binding_dependencies(self, owner: Owner, name: str) -> Dependencies:
        """Returns what a submission's or a workload's trials have run, unless all were deleted."""
        if not any(
            getattr(path, owner) == name and self._has_begun(path) for path in self.trials()
        ):
            return {}
        return SharedDependencies({owner: self._dependencies_file(owner, name)}).read()

    def _dependencies_file(self, owner: Owner, name: str) -> Path:
        return self.folder / "dependencies" / owner / f"{name}.json"

    def trial_folder(self, path: TrialPath) -> Path:
        return self.study_folder / str(path)

    def output_file(self, path: TrialPath) -> Path:
        return self.study_folder / layout.STUDY_NOTES / f"{path}.log"

    def status(self, path: TrialPath, config: RunConfig | None = None) -> TrialStatus:
        """Returns the status on record. A trial that `config` would take further is not done."""
        try:
            found = summary.read(self.trial_folder(path))
        except InputError as error:
            return TrialStatus("failed", str(error))
        if found and (found.is_finished(config) if config else found.end_reason):
            return TrialStatus("done", summary=found)
        return TrialStatus(**vars(self._read_note(path)), summary=found)

    def note(
        self, path: TrialPath, state: State, detail: str = "", slurm_job: str | None = None
    ) -> None:
        _write(self.output_file(path).with_suffix(".json"), vars(_Note(state, detail, slurm_job)))

    def note_exit(self, path: TrialPath, exit_status: int) -> None:
        """Notes how a trial's process has ended. The status is -N if signal N has killed it."""
        if exit_status == 0 or exit_status - 128 in STOP_SIGNALS:
            self.note(path, "waiting")
        else:
            self.note(path, "failed", self._cause_of_failure(path, exit_status))

    def _cause_of_failure(self, path: TrialPath, exit_status: int) -> str:
        if exit_status < 0:
            return f"killed by {signal.Signals(-exit_status).name}"
        with contextlib.suppress(InputError):
            found = summary.read(self.trial_folder(path))
            if exit_status == 1 and found and found.error:
                return found.error.partition("\n")[0]
        output = text.tail(self.output_file(path))
        _, marker, message = f"\n{output}".rpartition("\nerror: ")
        if exit_status == 2 and marker:
            return " ".join(message.split())
        lines = output.splitlines()
        return lines[-1] if lines else f"exit status {exit_status}"

    def _read_note(self, path: TrialPath) -> _Note:
        try:
            file = self.output_file(path).with_suffix(".json")
            return json_files.read(file, _Note, remedy=_REMEDY)
        except text.MissingFileError:
            return _Note("waiting")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the right to start the study's trials, once a killed command's have ended."""
        with contextlib.ExitStack() as stack:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(files.locked(self._lock_file, _LOCK_WAIT_S))
                for path in self.trials():
                    lock = layout.trial_lock(self.trial_folder(path))
                    if self._read_note(path).state == "running" and lock.exists():
                        with files.locked(lock, _LOCK_WAIT_S):
                            pass
            except files.LockHeldError as error:
                raise InputError(
                    f"The study in {self.study_folder} is running, in {error.holder}. Watch it "
                    "with --status, or stop it first."
                ) from None
            except OSError as error:
                raise InputError(
                    f"Cannot keep a study in {self.study_folder}: {error.strerror}. "
                    "Choose another --experiment_dir."
                ) from None
            yield

    def is_running(self, path: TrialPath) -> bool:
        """Returns whether a trial that was noted as running still has a command or a process."""
        locks = self._lock_file, layout.trial_lock(self.trial_folder(path))
        return any(map(files.is_locked, locks))


def _compare(subject: str, then: Identity, now: Identity, remedy: str) -> None:
    if changes := identity.describe_changes(then, now):
        raise InputError(
            f"{subject} has changed since its trials began:{changes}\n"
            f"{remedy}, or choose another --experiment_dir."
        )


@dataclasses.dataclass
class _Version1:
    settings: dict[str, Any]
    submissions: dict[str, dict[str, Any]]
    workloads: dict[str, dict[str, Any]]


def _with_stable_keys(old: _Version1, study_folder: Path) -> dict[str, Any]:
    convert = identity_v1.with_stable_keys
    workloads = {name: convert(v, "workload") for name, v in old.workloads.items()}
    if (name := identity_v1.BFLOAT16_WORKLOAD) in workloads:
        # The study may only say "auto". Its trials know the device.
        for folder in study_folder.glob(f"*/*/{name}_*/trial_*"):
            with contextlib.suppress(InputError):
                if (trial := summary.read(folder)) and trial.identity.get("workload") == name:
                    device = trial.identity.get("device")
                    workloads[name] = identity_v1.with_precision(workloads[name], name, device)
    return {
        "settings": convert(old.settings),
        "submissions": {name: convert(v, "submission") for name, v in old.submissions.items()},
        "workloads": workloads,
    }


def _write(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    json_files.write(path, value)
