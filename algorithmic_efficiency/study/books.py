"""A study's own records, in .study: what it was started with, and how each trial stands.

study.json holds `format_version`, `settings`, the facts of each of the `submissions` and
`workloads`, and `trials`, a list of folders. trials/<folder>.json says what last happened to a
trial that has not finished, and trials/<folder>.log has its output.
"""

import contextlib
import dataclasses
import fcntl
import json
import shutil
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.distributed.signals import STOP_SIGNALS
from algorithmic_efficiency.errors import InputError, list_changes
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.results import summary
from algorithmic_efficiency.results.summary import Summary
from algorithmic_efficiency.study.design import BOOKS, Design

FORMAT_VERSION = 1
# Long enough for the trials of a killed command to save and go.
_LOCK_WAIT_S = 10

State = Literal["done", "running", "queued", "failed", "waiting"]
Facts = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Standing:
    state: State
    detail: str = ""
    slurm_job: str | None = None
    summary: Summary | None = None


class Books:
    def __init__(self, study_folder: Path) -> None:
        self.study_folder, self.folder = study_folder, study_folder / BOOKS
        self._path = self.folder / "study.json"

    def read(self) -> dict[str, Any]:
        """The content of study.json, or that of a study not yet begun."""
        content = _read_json(self._path)
        match content:
            case None:
                return {"settings": {}, "submissions": {}, "workloads": {}, "trials": []}
            case {"format_version": int(version)} if version > FORMAT_VERSION:
                raise InputError(
                    f"{self._path} was written by a newer release. Upgrade to read it."
                )
            case {"settings": {}, "submissions": {}, "workloads": {}, "trials": list()}:
                return content
        raise InputError(f"{self._path} lacks a field. Restore it, or use another folder.")

    def check(self, design: Design, settings: Facts, submissions: Facts, workloads: Facts) -> None:
        """Refuses whatever differs from the record, where results rest on the record."""
        known, root = self.read(), self.study_folder
        begun = [key for key in known["trials"] if (root / key).exists() or self._is_queued(key)]
        if begun:
            _compare(f"The study in {root}", known["settings"], settings, "Go back to that")
        for name, facts in submissions.items():
            if any(key.startswith(f"{name}/") for key in begun):
                remedy = f"Enter it as NEW_NAME=PATH, or delete {root / name} to run it afresh"
                _compare(f"The submission {name}", known["submissions"][name], facts, remedy)
        for name, facts in workloads.items():
            if any(key.split("/")[2] == f"{name}_{design.template.framework}" for key in begun):
                _compare(f"The workload {name}", known["workloads"][name], facts, "Go back to that")
        for key in {job.key for job in design.jobs()} - set(known["trials"]):
            if (root / key).exists():
                raise InputError(
                    f"{root / key} was not made by this study. Move it away, or choose another "
                    "--experiment_dir."
                )

    def _is_queued(self, key: str) -> bool:
        return self._noted(key).state == "queued"

    def enter(self, design: Design, settings: Facts, submissions: Facts, workloads: Facts) -> None:
        """Adds what has passed `check`."""
        known = self.read()
        for name, facts in submissions.items():
            if known["submissions"].get(name, facts) != facts:
                # Failures of the earlier file say nothing about this one.
                shutil.rmtree(self.folder / "trials" / name, ignore_errors=True)
        for entry in design.entries:
            for study, points in enumerate(entry.deals):
                _write_json(design.points_file(entry, study), points)
        content = {
            "format_version": FORMAT_VERSION,
            "settings": settings,
            "submissions": {**known["submissions"], **submissions},
            "workloads": {**known["workloads"], **workloads},
            "trials": sorted({*known["trials"], *(job.key for job in design.jobs())}),
        }
        _write_json(self._path, content)

    def log_file(self, key: str) -> Path:
        return self.folder / "trials" / f"{key}.log"

    def note(self, key: str, state: State, detail: str = "", slurm_job: str | None = None) -> None:
        record = {"state": state, "detail": detail, "slurm_job": slurm_job}
        _write_json(self.log_file(key).with_suffix(".json"), record)

    def note_exit(self, key: str, status: int, was_asked_to_stop: bool = False) -> None:
        """`status` is negative for a process that a signal killed."""
        if status == 0 or status - 128 in STOP_SIGNALS or was_asked_to_stop:
            self.note(key, "waiting")
        else:
            self.note(key, "failed", self._cause(key, status))

    def _cause(self, key: str, status: int) -> str:
        if status < 0:
            return f"killed by {signal.Signals(-status).name}"
        with contextlib.suppress(InputError):
            record = summary.read(self.study_folder / key)
            if status == 1 and record and record.error:
                return record.error.partition("\n")[0]
        lines = tail(self.log_file(key)).splitlines()
        errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        return (errors if status == 2 and errors else lines or [f"exit status {status}"])[-1]

    def _noted(self, key: str) -> Standing:
        match _read_json(self.log_file(key).with_suffix(".json")):
            case {"state": "running" | "queued" | "failed" as state, "detail": str(text)} as record:
                return Standing(state, text, record.get("slurm_job"))
        return Standing("waiting")

    def standing(self, key: str, config: RunConfig | None = None) -> Standing:
        """By the records alone. With `config`, a trial that it would take further is not done."""
        try:
            record = summary.read(self.study_folder / key)
        except InputError as error:
            return Standing("failed", str(error))
        if record and (record.is_finished(config) if config else record.end_reason):
            return Standing("done", summary=record)
        return dataclasses.replace(self._noted(key), summary=record)

    @contextlib.contextmanager
    def locked(self) -> Iterator[int]:
        """Yields a descriptor. Trials that inherit it hold the lock even if this process dies."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            file = (self.folder / "lock").open("a")
        except OSError as error:
            raise InputError(
                f"Cannot keep a study in {self.study_folder}: {error.strerror}. "
                "Choose another --experiment_dir."
            ) from None
        with file:
            deadline = time.monotonic() + _LOCK_WAIT_S
            while not _try_lock(file.fileno(), fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise InputError(
                        f"The study in {self.study_folder} is running. Watch it with --status, or "
                        "stop it first."
                    )
                time.sleep(0.1)
            yield file.fileno()

    def is_locked(self) -> bool:
        with contextlib.suppress(OSError), (self.folder / "lock").open() as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
        return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _compare(subject: str, then: Facts, now: Facts, remedy: str) -> None:
    if changes := list_changes(then, json.loads(json.dumps(now))):
        raise InputError(
            f"{subject} has changed since its trials began:{changes}\n"
            f"{remedy}, or choose another --experiment_dir."
        )


def tail(path: Path, size: int = 4000) -> str:
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read().decode(errors="replace").strip()
    return ""


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Restore it, or use another folder."
        ) from None


def _write_json(path: Path, value: Facts | Sequence[Facts]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    json_files.write(path, value)
