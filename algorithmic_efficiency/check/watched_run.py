"""One run under the probe, and reading what its ranks have left behind."""

import contextlib
import functools
import json
import re
import signal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from algorithmic_efficiency.check import probe
from algorithmic_efficiency.check.watch import DEVICES, Watch
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.launch.slots import Slot
from algorithmic_efficiency.results import layout

Note = dict[str, Any]


class Failure(NamedTuple):
    # The check that it counts against.
    check: str
    text: str


class WatchedRun:
    """Runs `watch` to its end."""

    def __init__(self, watch: Watch, launcher: Launcher) -> None:
        self.watch = watch
        statuses = _run_ranks(watch, launcher)
        self._notes = [note for rank in range(watch.ranks) for note in _read_notes(watch, rank)]
        self.failure = self._explain(statuses)

    def notes(self, kind: str) -> list[Note]:
        """Returns all ranks' notes of one kind, rank 0's first."""
        return [note for note in self._notes if note["kind"] == kind]

    @property
    def trial_folder(self) -> Path:
        config = self.watch.config
        return layout.workload_folder(config, self.watch.workload_name) / layout.trial_name(1)

    @property
    def steps(self) -> int:
        return max((note["step"] + 1 for note in self.notes("step")), default=0)

    @property
    def evaluations(self) -> list[int]:
        """The steps at which every rank had weights to evaluate."""
        steps = [note["step"] for note in self.notes("weights")]
        return sorted({step for step in steps if steps.count(step) >= self.watch.ranks})

    def weights(self, step: int) -> np.ndarray:
        """Returns the weights that were evaluated at `step`, a row for each rank or device."""
        files = [self.watch.weights_file(step, rank) for rank in range(self.watch.ranks)]
        return np.concatenate([np.load(file) for file in files])

    def _explain(self, statuses: list[int]) -> Failure | None:
        watch = self.watch
        if not any(statuses) and len(self.notes("finished")) == watch.ranks:
            return None
        # One rank's failure makes the others fail too, so the likelier causes are looked for first.
        for rank in range(watch.ranks):
            if stack := _text(watch.file("stack", rank)):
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
        outputs = [_text(watch.file("output", rank)) for rank in range(watch.ranks)]
        told = re.search(r"Rank \d+ failed first\. (.*)|^error: (.*)", "\n".join(outputs), re.M)
        reason = (told[1] or told[2]) if told else max(outputs, key=len).rpartition("\n")[2]
        return Failure("training", f"The run failed after {self.steps} steps: {reason:.500}")

    def _describe_hang(self, rank: int, stack: str) -> str:
        frames = re.findall(r'File "(.*)", line (\d+) in (.*)', stack)
        own = [frame for frame in frames if self.watch.is_submissions(frame[0])]
        place = f" in {own[0][2]} ({Path(own[0][0]).name}, line {own[0][1]})" if own else ""
        who = f"Rank {rank}" if self.watch.ranks > 1 else "It"
        return (
            f"{who} hung{place} after {self.steps} steps. Look for an endless loop, or a "
            "collective that only some ranks call. If it is merely slow, raise --timeout from "
            f"{self.watch.timeout_s} seconds."
        )


def _text(path: Path) -> str:
    return path.read_text(errors="replace").strip() if path.exists() else ""


def _read_notes(watch: Watch, rank: int) -> list[Note]:
    notes = []
    for line in _text(watch.file("notes", rank)).splitlines():
        # A rank may be killed in the middle of its last line.
        with contextlib.suppress(ValueError):
            notes.append(json.loads(line) | {"rank": rank})
    return notes


def _run_ranks(watch: Watch, launcher: Launcher) -> list[int]:
    """Returns each process's exit status. A probe that hangs ends its process by itself."""
    watch.folder.mkdir(parents=True)
    framework = watch.config.framework
    ranks = launcher.start(
        functools.partial(probe.main, watch),
        framework=framework,
        ranks=watch.ranks if framework == "pytorch" else DEVICES,
        slot=Slot(),
        output=functools.partial(watch.file, "output"),
    )
    try:
        ranks.wait()
        return [process.wait() for process in ranks.processes]
    finally:
        # With whatever the submission has started.
        ranks.kill()
