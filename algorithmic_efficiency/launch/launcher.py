"""The one way in which the ranks of a trial are started on this machine."""

import contextlib
import functools
import importlib
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from algorithmic_efficiency.distributed import topology
from algorithmic_efficiency.launch.fork_server import ForkServer, Process
from algorithmic_efficiency.launch.slots import Slot

# Ranks end by themselves when one of them fails, unless they had not yet met.
_WAIT_FOR_OTHER_RANKS_S = 60
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# With these, a new process would take itself for a rank of whatever has started this one.
_LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "SLURM_PROCID")
# The device files of NVIDIA's and AMD's drivers, and of a GPU under WSL.
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


class Ranks:
    """The processes of one trial."""

    def __init__(self, processes: list[Process]) -> None:
        self.processes = processes
        self._first_failure: tuple[int, float] | None = None

    def poll(self) -> int | None:
        """Returns None while any rank runs, and then 0 or the status of the first one to fail."""
        statuses = [process.poll() for process in self.processes]
        if self._first_failure is None and any(statuses):
            self._first_failure = min(filter(None, statuses)), time.monotonic()
        if None not in statuses:
            return self._first_failure[0] if self._first_failure else 0
        failed_at = self._first_failure[1] if self._first_failure else float("inf")
        if time.monotonic() > failed_at + _WAIT_FOR_OTHER_RANKS_S:
            self.send_signal(signal.SIGKILL)
        return None

    def wait(self) -> int:
        """Returns the status once all ranks have ended. Ctrl-C kills them."""
        try:
            while (status := self.poll()) is None:
                time.sleep(0.02)
        except BaseException:
            self.kill()
            raise
        return status

    def send_signal(self, number: int) -> None:
        for process in self.processes:
            process.send_signal(number)

    def kill(self) -> None:
        """Kills the ranks, together with any processes that they have started."""
        for process in self.processes:
            process.kill()


class Launcher:
    """Starts trials from a process that has already imported the framework, where that is safe.

    Args:
        environment: Variables for all its processes, on top of this process's own.
    """

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        inherited = {k: v for k, v in os.environ.items() if k not in _LAUNCHER_VARIABLES}
        self._environment = inherited | dict(environment or {})
        self._servers: dict[tuple[object, ...], ForkServer] = {}

    def start(
        self,
        task: Callable[[], int | None],
        *,
        framework: str,
        ranks: int,
        slot: Slot,
        output: Path | Callable[[int], Path],
        process_per_device: bool = False,
    ) -> Ranks:
        """Runs `task` in a process for each rank under PyTorch, and in a single one under JAX.

        Args:
            task: A picklable function that returns its process's exit status.
            framework: Under JAX, the one process gets a device for each rank.
            ranks: The number of devices.
            slot: The cores and GPUs that the ranks share out.
            output: The file that all ranks append to, or a function from a rank to its own file.
            process_per_device: Whether JAX too gets a process for each rank.
        """
        count = ranks if framework == "pytorch" or process_per_device else 1
        cores_each = len(slot.cores) // count
        server, shared = self._server(framework, ranks // count, cores_each if slot.cores else None)
        if slot.gpus:
            shared["CUDA_VISIBLE_DEVICES"] = ",".join(slot.gpus)

        processes = []
        for rank, variables in enumerate(topology.local_ranks(count)):
            cores = slot.cores[rank * cores_each :][:cores_each] or slot.cores
            with (output if isinstance(output, Path) else output(rank)).open("a") as file:
                process = server.start(
                    task,
                    environment=shared | variables,
                    stdout=file.fileno(),
                    stderr=file.fileno(),
                    cpus=[cpu for core in cores for cpu in core],
                )
            processes.append(process)
        return Ranks(processes)

    def prepare(self, *, framework: str, ranks: int, slot: Slot) -> None:
        """Begins the import that `start` would have to wait for, and returns at once."""
        count = ranks if framework == "pytorch" else 1
        self._server(framework, ranks // count, len(slot.cores) // count if slot.cores else None)

    def _server(
        self, framework: str, devices: int, cores: int | None
    ) -> tuple[ForkServer, dict[str, str]]:
        """Returns the server for processes with that many of each, and their environment."""
        # Libraries read these as they are imported, so each choice needs a server of its own.
        at_import = {"JAX_NUM_CPU_DEVICES": str(devices)} if framework == "jax" else {}
        if cores is not None:
            at_import |= dict.fromkeys(_THREAD_VARIABLES, str(max(1, cores)))
        shared = self._environment | at_import
        if (key := (framework, *at_import.items())) not in self._servers:
            preload = functools.partial(_import_framework, framework) if _can_preload() else None
            self._servers[key] = ForkServer(shared, preload)
        return self._servers[key], shared

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._servers:
            self._servers.popitem()[1].close()


def _can_preload() -> bool:
    """A fork can use neither a GPU that its parent has touched, nor macOS's system libraries."""
    return sys.platform == "linux" and not any(Path(file).exists() for file in _GPU_DRIVERS)


def _import_framework(framework: str) -> None:
    from algorithmic_efficiency import rules
    from algorithmic_efficiency.compat import sources
    from algorithmic_efficiency.loading import registry
    from algorithmic_efficiency.training import runner  # noqa: F401

    # What every trial would otherwise import and read for itself.
    for module in ("filelock", "platformdirs", "google_crc32c", "xml.etree.ElementTree"):
        importlib.import_module(module)
    from algorithmic_efficiency.data.prepare import archives, tfds  # noqa: F401

    shared = next(iter(registry.algorithms().values())).with_name("_shared")
    for file in ("settings.py", "schedules.py", "functions.py", f"{framework}_training.py"):
        sources.read(shared / file)
    for name in registry.workloads():
        rules.default_goal(name)

    if framework == "jax":
        from algorithmic_efficiency.backends.jax import backend, workload  # noqa: F401

        importlib.import_module("optax")
    else:
        from algorithmic_efficiency.backends.pytorch import bfloat16, micro_batches  # noqa: F401

        # The first torch.optim.Optimizer imports this, which takes as long as importing torch.
        with contextlib.suppress(ImportError):
            importlib.import_module("torch._dynamo")
