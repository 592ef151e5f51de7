"""Describes how a DTensor is laid out over the ranks, and puts its parts together again.

A layout is a dict of JSON values:
  device_type, ranks, axis_names   the device mesh, whose ranks are nested lists
  placements                       for each of the mesh's axes: ["shard", the tensor's axis],
                                   ["replicate"], or ["partial", the pending reduction]
  shape, strides                   of the whole tensor
"""

import gc
import json
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from algorithmic_efficiency.errors import InputError

Layout = dict[str, Any]

# The meshes that restored tensors are on, by `_mesh_key`.
_meshes: weakref.WeakValueDictionary[str, DeviceMesh] = weakref.WeakValueDictionary()


def describe(tensor: Any) -> Layout:
    return {
        **_describe_mesh(tensor.device_mesh),
        "placements": [_describe_placement(placement) for placement in tensor.placements],
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
    }


def _describe_mesh(mesh: DeviceMesh) -> Layout:
    names = mesh.mesh_dim_names and list(mesh.mesh_dim_names)
    return {"device_type": mesh.device_type, "ranks": mesh.mesh.tolist(), "axis_names": names}


def _describe_placement(placement: Any) -> list[Any]:
    from torch.distributed.tensor import Partial, Replicate, Shard

    if type(placement) is Shard:
        return ["shard", placement.dim]
    if type(placement) is Partial:
        return ["partial", placement.reduce_op]
    if type(placement) is Replicate:
        return ["replicate"]
    raise ValueError(
        f"the state has a DTensor that is placed as {placement!r}. Only Shard, Replicate and "
        "Partial can be saved, so redistribute it."
    )


def _mesh_key(layout: Layout) -> str:
    return json.dumps([layout[name] for name in ("device_type", "ranks", "axis_names")])


def note_mesh(mesh: DeviceMesh) -> None:
    """Makes `distribute` prefer this mesh to others of the same ranks and names."""
    _meshes[_mesh_key(_describe_mesh(mesh))] = mesh


def distribute(part: torch.Tensor, layout: Layout) -> torch.Tensor:
    """Returns the DTensor of which this rank holds `part`."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    kinds = {"shard": Shard, "partial": Partial, "replicate": Replicate}
    placements = [kinds[kind](*arguments) for kind, *arguments in layout["placements"]]
    shape, strides = torch.Size(layout["shape"]), tuple(layout["strides"])
    return DTensor.from_local(part, _find_mesh(layout), placements, shape=shape, stride=strides)


def _find_mesh(layout: Layout) -> DeviceMesh:
    """Returns the submission's own mesh if it has made it already, and otherwise an equal one."""
    key = _mesh_key(layout)
    if (mesh := _meshes.get(key)) is None:
        # An optimizer may make its first DTensor in its first step, and keep the mesh anywhere.
        existing = (value for value in gc.get_objects() if type(value) is DeviceMesh)
        mesh = next((m for m in existing if _mesh_key(_describe_mesh(m)) == key), None)
    if mesh is None:
        ranks, names = torch.tensor(layout["ranks"]), layout["axis_names"]
        # All ranks must make a mesh together, and the others do not know of this one.
        if ranks.numel() != torch.distributed.get_world_size():
            raise InputError(
                f"Cannot resume: the checkpoint has a DTensor on a mesh of the ranks "
                f"{layout['ranks']}, which does not exist yet. Create it in init_optimizer_state."
            )
        mesh = DeviceMesh(layout["device_type"], ranks, mesh_dim_names=names and tuple(names))
    _meshes[key] = mesh
    return mesh


def join(layout: Layout, part_of: Callable[[int], torch.Tensor]) -> torch.Tensor:
    """Returns the whole tensor from each rank's part. Needs no process group."""

    def along(ranks: Any, placements: list[list[Any]]) -> torch.Tensor:
        if not placements:
            return part_of(ranks)
        (kind, *arguments), *others = placements
        if kind == "replicate":
            return along(ranks[0], others)
        if kind == "partial":
            raise InputError(
                "A weight was saved as a DTensor with a pending reduction, which cannot be read "
                "outside its run. Redistribute it to Shard or Replicate in prepare_for_eval."
            )
        parts = [along(inner, others) for inner in ranks]
        # Where there are more ranks than rows, an empty part may have any shape.
        return torch.cat([part for part in parts if part.numel()] or parts[:1], arguments[0])

    return along(layout["ranks"], layout["placements"]).reshape(layout["shape"])
