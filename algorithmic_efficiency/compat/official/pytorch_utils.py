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


def pytorch_init(use_pytorch_ddp: bool, rank: int, profiler: object = None) -> None:
    """Starts the process group for a script of your own. In a run, the harness has done so."""
    if current.backend is not None:
        return
    os.environ["JAX_PLATFORMS"] = "cpu"
    torch.backends.cudnn.benchmark = True
    if use_pytorch_ddp and not dist.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(rank)
        dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")


def sync_ddp_time(time: float, device: torch.device) -> float:
    """The latest of the ranks' times."""
    latest = torch.tensor(time, dtype=torch.float64, device=device)
    dist.all_reduce(latest, op=dist.ReduceOp.MAX)
    return latest.item()


def update_batch_norm_fn(module: torch.nn.Module, update_batch_norm: bool) -> None:
    """For `Module.apply`: stops or resumes the updates of a layer's running statistics."""
    if not isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
        return
    if not update_batch_norm:
        vars(module).setdefault("momentum_backup", module.momentum)
        module.momentum = 0.0
    elif "momentum_backup" in vars(module):
        module.momentum = vars(module).pop("momentum_backup")
