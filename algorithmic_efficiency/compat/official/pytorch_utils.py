"""`pytorch_utils` of the official harness."""

import os

import torch
import torch.distributed as dist

from algorithmic_efficiency.backends.pytorch.backend import PyTorchBackend
from algorithmic_efficiency.compat import current


def pytorch_setup() -> tuple[bool, int, torch.device, int]:
    """Returns whether there is a process group, the rank, its device, and the number of GPUs.

    The rank and the number of GPUs count over all nodes. A run on CPUs has 0 GPUs.

    Example:
        >>> use_ddp, rank, device, num_gpus = pytorch_setup()
        >>> use_ddp, rank
        (False, 0)
    """
    backend = current.backend
    if isinstance(backend, PyTorchBackend):
        gpus = backend.device_count if backend.device_type == "cuda" else 0
        return dist.is_initialized(), backend.topology.rank, backend.device, gpus
    rank = int(os.environ.get("LOCAL_RANK", 0))
    device = torch.device(f"cuda:{rank}" if torch.cuda.is_available() else "cpu")
    return "LOCAL_RANK" in os.environ, rank, device, torch.cuda.device_count()


def pytorch_init(use_pytorch_ddp: bool, rank: int, profiler: object = None) -> None:
    """Starts the process group for a script of your own. In a run it does nothing.

    It also keeps JAX off the GPUs, and turns on cuDNN's benchmark mode.

    Args:
        use_pytorch_ddp: Whether to start a process group, from torchrun's variables.
        rank: The index of the GPU to use.
        profiler: Ignored.

    Example:
        >>> use_ddp, rank, _, _ = pytorch_setup()
        >>> pytorch_init(use_ddp, rank)
        >>> dist.is_initialized() == use_ddp
        True
    """
    if current.backend is not None:
        return
    os.environ["JAX_PLATFORMS"] = "cpu"
    torch.backends.cudnn.benchmark = True
    if use_pytorch_ddp and not dist.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(rank)
        dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")


def sync_ddp_time(time: float, device: torch.device) -> float:
    """Returns the largest of the ranks' times. Every rank must call it.

    Args:
        time: This rank's time.
        device: This rank's device.

    Example:
        >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        >>> sync_ddp_time(1.5, torch.device("cpu"))
        1.5
        >>> dist.destroy_process_group()
    """
    latest = torch.tensor(time, dtype=torch.float64, device=device)
    dist.all_reduce(latest, op=dist.ReduceOp.MAX)
    return latest.item()


def update_batch_norm_fn(module: torch.nn.Module, update_batch_norm: bool) -> None:
    """Stops or resumes the updates of a batch norm layer's running statistics.

    Args:
        module: Any module, as `Module.apply` passes them. Only batch norm layers are changed.
        update_batch_norm: False sets the momentum to 0, and True puts it back.

    Example:
        >>> layer = torch.nn.BatchNorm1d(4)
        >>> layer.apply(lambda module: update_batch_norm_fn(module, False)).momentum
        0.0
    """
    if not isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
        return
    if not update_batch_norm:
        vars(module).setdefault("momentum_backup", module.momentum)
        module.momentum = 0.0
    elif "momentum_backup" in vars(module):
        module.momentum = vars(module).pop("momentum_backup")
