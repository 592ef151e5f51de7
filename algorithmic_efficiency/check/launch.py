"""Starting the ranks of one watched run, and reading what they leave behind."""

import contextlib
import dataclasses
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.distributed.topology import Topology, local_ranks

DEVICES = 2
Note = dict[str, Any]

# How long a rank may outlive another before it is killed.
_GRACE_S = 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    config: RunConfig
    # For the probe's notes, apart from the runner's own files.
    folder: Path
    ranks: int
    timeout_s: int
    # A run that repeats another takes this many steps at most, however slow they are.
    last_step: int | None = None

    def file(self, kind: str, rank: int) -> Path:
        return self.folder / f"{kind}_{rank}"

    def weights_file(self, step: int, rank: int) -> Path:
        return self.folder / f"weights_{step}_{rank}.npy"

    def is_own(self, file: str) -> bool:
        """Whether a source file is the submission's."""
        path, folder = Path(file), Path(self.config.submission_path).parent
        if not path.is_relative_to(folder) or "site-packages" in path.relative_to(folder).parts:
            return False
        harness = Path(__file__).resolve().parent.parent
        return folder.is_relative_to(harness) or not path.is_relative_to(harness)


class Failure(NamedTuple):
    # The check that it counts against.
    check: str
    text: str


class Launch:
    """Runs the job to its end."""

    def __init__(self, job: Job) -> None:
        self.job = job
        statuses = _run_ranks(job)
        self._notes = [note for rank in range(job.ranks) for note in _read_notes(job, rank)]
        self.failure = self._explain(statuses)

    def notes(self, kind: str) -> list[Note]:
        """Those of all ranks, rank 0's first."""
        return [note for note in self._notes if note["kind"] == kind]

    @property
    def steps(self) -> int:
        return max((note["step"] + 1 for note in self.notes("step")), default=0)

    @property
    def evaluations(self) -> list[int]:
        """The steps at which every rank had weights to evaluate."""
        steps = [note["step"] for note in self.notes("weights")]
        return sorted({step for step in steps if steps.count(step) >= self.job.ranks})

    def weights(self, step: int) -> np.ndarray:
        """A row for each rank or device."""
        files = [self.job.weights_file(step, rank) for rank in range(self.job.ranks)]
        return np.concatenate([np.load(file) for file in files])

    def _explain(self, statuses: list[int]) -> Failure | None:
        job = self.job
        if not any(statuses) and len(self.notes("finished")) == job.ranks:
            return None
        # One rank's failure makes the others fail too, so causes come before their echoes.
        for rank in range(job.ranks):
            if stack := _text(job.file("stack", rank)):
                return Failure("training", self._describe_hang(rank, stack))
        for rank, status in enumerate(statuses):
            said_why = any(note["rank"] == rank for note in self.notes("error"))
            if status not in (1, 2) and not said_why and (status or not self.notes("finished")):
                how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
                return Failure(
                    "training",
                    f"The process died ({how}) after {self.steps} steps. "
                    "Look for an exit call, a crash in native code, or a lack of memory.",
                )
        if errors := self.notes("error"):
            first = min(errors, key=lambda note: note["time"])
            return Failure(first["check"], first["text"])
        outputs = [_text(job.file("output", rank)) for rank in range(job.ranks)]
        told = re.search(r"Rank \d+ failed first\. (.*)|^error: (.*)", "\n".join(outputs), re.M)
        reason = (told[1] or told[2]) if told else max(outputs, key=len).rpartition("\n")[2]
        return Failure("training", f"The run failed after {self.steps} steps: {reason:.500}")

    def _describe_hang(self, rank: int, stack: str) -> str:
        frames = re.findall(r'File "(.*)", line (\d+) in (.*)', stack)
        own = [frame for frame in frames if self.job.is_own(frame[0])]
        place = f" in {own[0][2]} ({Path(own[0][0]).name}, line {own[0][1]})" if own else ""
        who = f"Rank {rank}" if self.job.ranks > 1 else "It"
        return (
            f"{who} hung{place} after {self.steps} steps. Look for an endless loop, or a "
            "collective that only some ranks call. If it is merely slow, raise --timeout from "
            f"{self.job.timeout_s} seconds."
        )


def _text(path: Path) -> str:
    return path.read_text(errors="replace").strip() if path.exists() else ""


def _read_notes(job: Job, rank: int) -> list[Note]:
    notes = []
    for line in _text(job.file("notes", rank)).splitlines():
        # A rank may be killed in the middle of its last line.
        with contextlib.suppress(ValueError):
            notes.append(json.loads(line) | {"rank": rank})
    return notes


def _run_ranks(job: Job) -> list[int]:
    job.folder.mkdir()
    job_file = job.folder / "job"
    job_file.write_bytes(pickle.dumps(job))
    # -P, so that a file in the working folder cannot take the place of a library.
    command = [sys.executable, "-P", "-m", f"{__package__}.probe", str(job_file)]
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for rank, environment in enumerate(_environments(job)):
            with job.file("output", rank).open("wb") as output:
                processes.append(
                    subprocess.Popen(
                        command,
                        env=environment,
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        start_new_session=True,
                    )
                )
        # Each probe ends itself if it hangs.
        while all(process.poll() is None for process in processes):
            time.sleep(0.05)
        statuses = []
        for process in processes:
            try:
                statuses.append(process.wait(_GRACE_S))
            except subprocess.TimeoutExpired:
                statuses.append(1)
        return statuses
    finally:
        for process in processes:
            # With whatever the submission has started.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _environments(job: Job) -> list[dict[str, str]]:
    # The check may itself have been started by a launcher.
    launchers = ("SLURM_", "TORCHELASTIC_", *Topology().torchrun_variables())
    shared = {name: value for name, value in os.environ.items() if not name.startswith(launchers)}
    shared |= {
        "TMPDIR": str(job.folder),
        "TORCHINDUCTOR_CACHE_DIR": str(job.folder),
        "PYTHONDONTWRITEBYTECODE": "1",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(DEVICES),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    root = Path(__file__).resolve().parents[2]
    if (root / "submission_runner.py").is_file():
        paths = filter(None, [shared.get("PYTHONPATH"), str(root)])
        shared["PYTHONPATH"] = os.pathsep.join(paths)
    return [shared | own for own in local_ranks(job.ranks)]
