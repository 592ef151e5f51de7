"""The device mesh of a submission that divides the model into pipeline stages."""

import torch
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from algorithmic_efficiency.backends.pytorch import sharded
from algorithmic_efficiency.errors import InputError

PIPELINE, DATA = "pipeline", "data"


def make(device_type: str, stages: int, world_size: int) -> DeviceMesh:
    if world_size % stages:
        raise InputError(
            f"The submission has {stages} pipeline stages, which do not divide the {world_size} "
            f"ranks. Start a multiple of {stages}, as with torchrun --nproc_per_node={stages}."
        )
    shape = (stages, world_size // stages)
    return init_device_mesh(device_type, shape, mesh_dim_names=(PIPELINE, DATA))


def first_rank_of_last_stage(mesh: DeviceMesh) -> int:
    """Returns the rank that reports, since only the last stage has the loss."""
    axis = list(mesh.mesh_dim_names or ()).index(PIPELINE)
    return int(mesh.mesh.select(axis, -1).flatten()[0])


def fingerprint(model: torch.nn.Module) -> list[int]:
    """Returns a checksum of each parameter. It sums integers, so rounding cannot change it."""
    weights = map(sharded.whole, model.parameters())
    return [int(weight.detach().reshape(-1).view(torch.uint8).sum()) for weight in weights]
