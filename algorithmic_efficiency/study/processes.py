"""The processes of one trial on this machine."""

import ctypes
import dataclasses
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.distributed.topology import local_ranks
from algorithmic_efficiency.study.slots import Core, Slot

# Ranks end by themselves when one fails, unless they had not yet met.
_STRAGGLER_S = 60
_PR_SET_PDEATHSIG = 1


def command(config: RunConfig) -> list[str]:
    words = [sys.executable, "-m", "algorithmic_efficiency", "run"]
    for name, value in dataclasses.asdict(config).items():
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no{name}")
        elif value is not None:
            words.append(f"--{name}={','.join(value) if isinstance(value, tuple) else value}")
    return words


def environment() -> dict[str, str]:
    """Without the variables by which a process would take itself for a rank of something else."""
    launchers = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "SLURM_PROCID")
    return {name: value for name, value in os.environ.items() if name not in launchers}


class Processes:
    """PyTorch gets a process for each rank, and JAX one process with a device for each."""

    def __init__(
        self, config: RunConfig, ranks: int, slot: Slot, log: Path, keep_open: Sequence[int] = ()
    ) -> None:
        count = ranks if config.framework == "pytorch" else 1
        shared = environment() | {"JAX_NUM_CPU_DEVICES": str(ranks)}
        if slot.gpus:
            shared["CUDA_VISIBLE_DEVICES"] = ",".join(slot.gpus)
        words = command(config)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._first_failure: tuple[int, float] | None = None
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a") as output:
            print(f"$ {shlex.join(words)}", file=output, flush=True)
            for rank, own in enumerate(local_ranks(count)):
                share = len(slot.cores) // count
                cores = slot.cores[rank * share :][:share] or slot.cores
                variables = shared | own
                if cores:
                    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
                    variables |= dict.fromkeys(threads, str(max(1, share)))
                process = subprocess.Popen(
                    words,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=keep_open,
                    # Ctrl-C reaches a trial once, through the study.
                    start_new_session=True,
                    preexec_fn=lambda cores=cores: _confine(cores),  # type: ignore[misc]
                )
                self._processes.append(process)

    def poll(self) -> int | None:
        """The status of the first rank to fail, or 0, once all have ended."""
        statuses = [process.poll() for process in self._processes]
        if self._first_failure is None and any(statuses):
            self._first_failure = min(filter(None, statuses)), time.monotonic()
        if None not in statuses:
            return self._first_failure[0] if self._first_failure else 0
        if self._first_failure and time.monotonic() > self._first_failure[1] + _STRAGGLER_S:
            self.send(signal.SIGKILL)
        return None

    def wait(self) -> int:
        while (status := self.poll()) is None:
            time.sleep(0.05)
        return status

    def send(self, signal_number: int) -> None:
        for process in self._processes:
            process.send_signal(signal_number)


def _confine(cores: Sequence[Core]) -> None:
    if cores:
        os.sched_setaffinity(0, [cpu for core in cores for cpu in core])
    if sys.platform == "linux":
        # If the study is killed, its trials save and stop.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
