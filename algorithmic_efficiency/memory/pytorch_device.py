"""A simulated device for PyTorch: rank 0 of a process group whose other ranks do not exist."""

import contextlib
import os
from collections.abc import Iterator
from typing import TypeVar

import torch
import torch.distributed as dist

from algorithmic_efficiency.backends.pytorch.backend import PyTorchBackend
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.memory import pytorch_kernels
from algorithmic_efficiency.memory.device import SimulatedDevice
from algorithmic_efficiency.memory.pytorch_tensors import CountingMode

T = TypeVar("T")


class _Backend(PyTorchBackend):
    def _gather(self, value: T) -> list[T]:
        return [value] * self.topology.world_size


class PyTorchDevice(SimulatedDevice):
    """One of `count` devices of this type. It changes the process for good."""

    def __init__(self, device_type: str, count: int) -> None:
        super().__init__()
        topology = Topology(world_size=count, local_world_size=count)
        if count > 1:
            # Importing this registers the backend "fake", whose collectives do nothing.
            from torch.testing._internal.distributed.fake_pg import FakeStore

            os.environ.update(topology.torchrun_variables())
            dist.init_process_group("fake", rank=0, world_size=count, store=FakeStore())
        torch.compiler.set_stance("force_eager")
        self.backend = _Backend(topology, "cpu", compile_model=False)
        self._device_type, self._mode = device_type, CountingMode(self.note)

    @contextlib.contextmanager
    def simulating(self) -> Iterator[None]:
        with pytorch_kernels.like_those_of(self._device_type), self._mode:
            yield

    def live_bytes(self) -> int:
        return self._mode.live_bytes


def capacity_bytes(backend: PyTorchBackend) -> int:
    """Returns the memory of the backend's real GPU."""
    if backend.device_type == "mps":
        return torch.mps.recommended_max_memory()
    return torch.cuda.get_device_properties(backend.device).total_memory
