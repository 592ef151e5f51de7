"""Whether the devices can sum an array, as they do with the gradients of every step."""

import functools

import numpy as np

from algorithmic_efficiency.backends import diagnosis
from algorithmic_efficiency.check.results import Result, found, passed
from algorithmic_efficiency.doctor.device import Devices
from algorithmic_efficiency.doctor.processes import ProcessError, Processes, start_backend

_VALUES = 1 << 22
_NCCL_REMEDY = (
    "Run it again with NCCL_DEBUG=INFO for the cause. If it then passes with NCCL_P2P_DISABLE=1, "
    "the direct link between the cards is at fault. A container needs a large --shm-size."
)
_GLOO_REMEDY = "If the ranks cannot reach each other, set GLOO_SOCKET_IFNAME=lo (lo0 on macOS)."


def check(processes: Processes, devices: Devices) -> Result:
    """Uses all visible cards. With fewer than two, nothing would move, so it uses the CPU."""
    on_cards = devices.type == "cuda" and len(devices.names) > 1
    device, count = ("cuda", len(devices.names)) if on_cards else ("cpu", 2)
    cpus = "CPU ranks" if processes.framework == "pytorch" else "CPU devices"
    what = f"A sum of {4 * _VALUES >> 20} MiB over {count} {'cards' if on_cards else cpus}"
    remedy = _NCCL_REMEDY if on_cards else _GLOO_REMEDY * (processes.framework == "pytorch")
    try:
        task = functools.partial(_count_right_copies, processes.framework, device, count)
        right = sum(processes.call(task, devices=count))
    except ProcessError as error:
        return found(f"{what} does not work. {error}", remedy)
    if right != count:
        return found(f"{what} is right on only {right} of them.", remedy)
    return passed(f"{what} is exact on each.")


def _count_right_copies(framework: str, device: str, count: int) -> int:
    def row(index: int) -> np.ndarray:
        # Whole numbers, so that the sum is exact in any order.
        return np.random.RandomState(index).randint(1000, size=_VALUES).astype(np.float32)

    backend = start_backend(framework, device)
    rows = backend.place(np.stack([row(index) for index in backend.sharding.local]))
    copies = diagnosis.probes(framework).sum_over_devices(rows)
    backend.close()
    expected = sum(map(row, range(count)))
    return sum(np.array_equal(copy, expected) for copy in copies)
