"""Running many trials on this machine, one at a time in each slot."""

import collections
import dataclasses
import logging
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from algorithmic_efficiency.distributed.signals import Interrupted, StopRequest
from algorithmic_efficiency.launch.launcher import Launcher, Ranks
from algorithmic_efficiency.launch.slots import Slot
from algorithmic_efficiency.launch.tasks import RunTask
from algorithmic_efficiency.results.layout import TrialPath

_POLL_S = 0.02
_LOOK_S = 30

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    """A run that waits for a slot on this machine, or for Slurm."""

    trial: TrialPath
    task: RunTask
    # Gets the command, and then the output of all ranks.
    output: Path
    # Whether JAX too gets a process for each device.
    process_per_device: bool = False

    def write_command(self) -> None:
        self.output.parent.mkdir(parents=True, exist_ok=True)
        with self.output.open("a") as file:
            print(f"$ {self.task.command}", file=file)


def run_jobs(
    jobs: Sequence[Job],
    launcher: Launcher,
    slots: Sequence[Slot],
    *,
    ranks: int,
    on_start: Callable[[Job], None],
    on_exit: Callable[[Job, int], None],
    while_running: Callable[[Job], None] = lambda job: None,
) -> None:
    """Runs the jobs in order. A signal lets those that run save, and then raises Interrupted.

    `on_exit` gets the exit status, which is 128 + N for any job that ends after signal N.
    `while_running` is called for each running job twice a minute.
    """
    waiting = collections.deque(jobs)
    running: dict[Slot, tuple[Job, Ranks]] = {}
    stop, stopped_by = StopRequest(), 0
    next_look = time.monotonic() + _LOOK_S
    try:
        with stop.listening(second_ctrl_c_aborts=True):
            while running or (waiting and not stop.signal_number):
                for slot in slots:
                    if slot not in running and waiting and not stop.signal_number:
                        job = waiting.popleft()
                        on_start(job)
                        running[slot] = job, _start(job, launcher, ranks, slot)
                time.sleep(_POLL_S)
                if time.monotonic() >= next_look:
                    next_look = time.monotonic() + _LOOK_S
                    for job, _ in running.values():
                        while_running(job)
                if stop.signal_number and not stopped_by:
                    stopped_by = stop.signal_number
                    _log.info("Waiting for the running trials to save. Ctrl-C again kills them.")
                    for _, processes in running.values():
                        processes.send_signal(signal.SIGTERM)
                for slot, (job, processes) in list(running.items()):
                    if (status := processes.poll()) is not None:
                        del running[slot]
                        on_exit(job, 128 + stopped_by if stopped_by else status)
    finally:
        # Only a second Ctrl-C or an error leaves any, and a notebook would never end them.
        for _, processes in running.values():
            processes.kill()
    if stop.signal_number:
        raise Interrupted(stop.signal_number)


def _start(job: Job, launcher: Launcher, ranks: int, slot: Slot) -> Ranks:
    job.write_command()
    framework = job.task.config.framework
    return launcher.start(
        job.task,
        framework=framework,
        ranks=ranks,
        slot=slot,
        output=job.output,
        process_per_device=job.process_per_device,
    )
