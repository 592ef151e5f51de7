"""Runs each check in processes of its own, so that a crash or a hang ends only that check."""

import dataclasses
import functools
import os
import re
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.distributed import topology
from algorithmic_efficiency.io import json_files, text
from algorithmic_efficiency.launch.exit_status import exit_status_of
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.launch.slots import Slot
from algorithmic_efficiency.loading import registry

_KEPT_BYTES = 16_000


class ProcessError(Exception):
    """A process has failed or hung. The message is a sentence that says how."""


@dataclasses.dataclass
class Processes:
    """Starts one framework's processes, and keeps what they print for the report."""

    framework: str
    launcher: Launcher
    scratch: Path
    timeout_s: int
    outputs: list[str] = dataclasses.field(default_factory=list)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def run(self, task: Callable[[], int | None], *, devices: int | None = 1) -> None:
        """Runs `task` on the first so many devices, or with None in one process that sees all."""
        output = self.new_folder() / "output"
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")
        # JAX would take every card that it sees.
        slot = Slot(gpus=(visible[0],)) if devices == 1 else Slot()
        ranks = self.launcher.start(
            task, framework=self.framework, ranks=devices or 1, slot=slot, output=output
        )
        deadline = time.monotonic() + self.timeout_s
        try:
            while (status := ranks.poll()) is None and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            ranks.kill()
        self.outputs.append(printed := text.tail(output, _KEPT_BYTES))
        if status is None:
            raise ProcessError(
                f"It did not end within {self.timeout_s} seconds. If the machine is merely slow "
                "or busy, raise --timeout."
            )
        if status < 0:
            raise ProcessError(f"Its process died ({signal.strsignal(-status)}).")
        if status:
            raise ProcessError(f"It failed: {_last_error(printed):.400}")

    def call(self, function: Callable[[], Any], *, devices: int | None = 1) -> list[Any]:
        """Like `run`, but returns what `function` returned in each process, through JSON."""
        folder = self.new_folder()
        task = functools.partial(_save_result, function, folder)
        self.run(functools.partial(exit_status_of, task), devices=devices)
        return [json_files.read(path, object) for path in sorted(folder.glob("*.json"))]


def _save_result(function: Callable[[], Any], folder: Path) -> None:
    json_files.write(folder / f"{os.getpid()}.json", function())


def _last_error(printed: str) -> str:
    """Returns the line that names the exception. CUDA's errors go on with general advice."""
    lines = printed.splitlines() or ["without a message"]
    named = [line for line in lines if re.match(r"(\[rank\d+\]: )?([\w.]*Error|error): ", line)]
    return (named or lines)[-1].removeprefix("error: ").rstrip(".") + "."


def start_backend(framework: str, device: str) -> Backend:
    """Starts the backend in one of those processes, as a run does, but with exact float32."""
    unused = dict.fromkeys(
        ("submission_path", "workload", "experiment_dir", "experiment_name"), "-"
    )
    config = RunConfig.from_keywords(
        {"framework": framework, "device": device, "torch_compile": False, **unused}
    )
    backend = registry.start_backend(config, topology.detect(os.environ))
    backend.set_precision("float32")
    return backend
