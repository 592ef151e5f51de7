"""Dividing this machine, so that trials that run side by side share no core and no GPU."""

import contextlib
import dataclasses
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from algorithmic_efficiency.errors import InputError

# The logical CPUs of one physical core.
Core = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Slot:
    # Empty where the system cannot tie a process to cores.
    cores: tuple[Core, ...] = ()
    # As CUDA_VISIBLE_DEVICES names them.
    gpus: tuple[str, ...] = ()


def divide(
    device: str,
    ranks: int,
    cores_each: int | None,
    most: int | None,
    cores: list[Core] | None = None,
) -> list[Slot]:
    """Returns a slot for each trial that can run at once.

    Args:
        device: --device.
        ranks: Devices for each trial.
        cores_each: By default a rank has one core, or with GPUs its share of all cores.
        most: The number of slots. By default, as many as fit.
        cores: The cores to divide. By default, those that this process may use.
    """
    gpus = _gpus() if device in ("auto", "cuda") else []
    if (gpus or device == "cuda") and len(gpus) < ranks:
        raise InputError(
            f"A trial needs {ranks} GPU(s), and {len(gpus)} are visible. Lower --ranks, or pass "
            "--device=cpu."
        )
    if not hasattr(os, "sched_getaffinity"):
        if (most or 1) > 1 or cores_each:
            raise InputError(
                "This system cannot give a trial cores of its own, so trials run one at a time, "
                "on all cores. Drop --parallel and --cores_per_trial."
            )
        return [Slot()]
    cores = cores or usable_cores(os.sched_getaffinity(0))
    if cores_each is None:
        cores_each = max(1, len(cores) * ranks // len(gpus)) if gpus else min(ranks, len(cores))
    room = len(cores) // cores_each
    room = min(room, len(gpus) // ranks) if gpus else room
    if (most or 1) > room:
        raise InputError(
            f"{most or 1} trial(s) at once, with {cores_each} core(s) each, do not fit this "
            f"machine's {len(cores)} core(s) and {len(gpus)} GPU(s). Trials that shared them would "
            "slow each other. Lower --parallel or --cores_per_trial."
        )
    return [
        Slot(tuple(cores[i * cores_each :][:cores_each]), tuple(gpus[i * ranks :][:ranks]))
        for i in range(most or room)
    ]


def usable_cores(cpus: Iterable[int], sysfs: Path = Path("/sys")) -> list[Core]:
    """Groups logical CPUs by physical core, because two threads of one core slow each other."""

    def read(name: str) -> str:
        with contextlib.suppress(OSError):
            return (sysfs / name).read_text().strip()
        return ""

    by_core: dict[str, list[int]] = {}
    for cpu in sorted(cpus):
        siblings = read(f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        by_core.setdefault(siblings or str(cpu), []).append(cpu)
    cores = list(map(tuple, by_core.values()))
    # A container may see every core and have the time of only a few. loky.cpu_count rounds that
    # quota up, which would make timed trials wait for each other.
    quota = read("fs/cgroup/cpu.max").split() or [
        read(f"fs/cgroup/cpu/cpu.cfs_{name}_us") for name in ("quota", "period")
    ]
    if all(map(str.isdecimal, quota)):
        return cores[: max(1, int(quota[0]) // int(quota[1]))]
    return cores


def _gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in map(str.strip, visible.split(",")) if name not in ("", "-1")]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.check_output(command, text=True, timeout=60).split()
    return []
