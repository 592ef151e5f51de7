"""`pytorch_utils` of the official harness."""

import os

import torch
import torch.distributed as dist

from algorithmic_efficiency.backends.pytorch.backend import PyTorchBackend
from algorithmic_efficiency.compat import current


def pytorch_setup() -> tuple[bool, int, torch.device, int]:
    """Whether there is a process group, the rank in it, its device, and the run's number of GPUs.

    The rank and the number count over all nodes. A run on CPUs has 0 GPUs.
    """
    backend = current.backend
    if isinstance(backend, PyTorchBackend):
        gpus = backend.device_count if backend.device_type == "cuda" else 0
        return dist.is_initialized(), backend.topology.rank, backend.device, gpus
    rank = int(os.environ.get("LOCAL_RANK", 0))
    device = torch.device(f"cuda:{rank}" if torch.cuda.is_available() else "cpu")
    return "LOCAL_RANK" in os.environ, rank, device, torch.cuda.device_count()
