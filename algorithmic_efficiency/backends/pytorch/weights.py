"""Reads a PyTorch model's weights from a checkpoint, for use outside a run."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import _pytree as pytree

from algorithmic_efficiency.backends.pytorch import layouts, state
from algorithmic_efficiency.checkpoint.archive import Archive
from algorithmic_efficiency.checkpoint.walk import Node
from algorithmic_efficiency.errors import InputError

StateDict = dict[str, torch.Tensor]


class _Part(NamedTuple):
    """What one rank saved of a tensor."""

    saved: Archive
    node: Node

    def values(self) -> torch.Tensor:
        return state.read_tensor(self.saved.read_blob(self.node["array"]), self.node["facts"])


def read(ranks: Sequence[Archive], node_of: Callable[[Archive], Node | None]) -> Any:
    """Returns a dict or list of whole CPU tensors. Tied weights are one tensor.

    Args:
        ranks: Every rank's part of the checkpoint. A tensor that is not sharded is rank 0's.
        node_of: Finds the dict or list in one of them.
    """
    tensors: dict[int, torch.Tensor] = {}

    @functools.cache
    def parts_of(rank: int) -> Any:
        saved = ranks[rank]
        return saved.read_plain(node_of(saved), lambda node: _Part(saved, node))

    def join(path: Any, first: Any) -> Any:
        if not isinstance(first, _Part):
            return first
        if (number := first.node["id"]) not in tensors:
            layout = first.node["facts"].get("layout")
            tensors[number] = (
                layouts.join(layout, lambda rank: pytree.key_get(parts_of(rank), path).values())
                if layout
                else first.values()
            )
        return tensors[number]

    return pytree.tree_map_with_path(join, parts_of(0), is_leaf=lambda x: isinstance(x, _Part))


def name_by_position(tensors: list[torch.Tensor], model: nn.Module) -> StateDict:
    """Returns the state dict of `tensors`, which are in the order of the model's own."""
    own = state.tensors_in_order(model)
    if [tensor.shape for tensor in tensors] != [tensor.shape for tensor in own]:
        raise _mismatch(f"it has {len(tensors)} tensors, and the model {len(own)} of other shapes")
    by_id = dict(zip(map(id, own), tensors, strict=True))
    named = state.plain_state_dict(model)
    if missing := [name for name, tensor in named.items() if id(tensor) not in by_id]:
        raise _mismatch(f"it lacks {', '.join(missing)}")
    return {name: by_id[id(tensor)] for name, tensor in named.items()}


def load_into(model: nn.Module, weights: StateDict) -> nn.Module:
    """Returns the model with these weights, in their dtypes, in eval mode."""
    for name, tensor in model.state_dict(keep_vars=True).items():
        if torch.is_tensor(tensor) and name in weights and weights[name].dtype != tensor.dtype:
            tensor.data = tensor.data.to(weights[name].dtype)
    try:
        model.load_state_dict(weights, strict=True)
    except RuntimeError as error:
        raise _mismatch(" ".join(str(error).split()).rstrip(".")) from None
    return model.eval()


def _mismatch(detail: str) -> InputError:
    return InputError(
        f"The checkpoint does not fit the workload's model: {detail}. Check that data_dir has the "
        "trial's data, and that the submission does not add layers or parameters to the model."
    )


@contextlib.contextmanager
def building_on_cpu() -> Iterator[None]:
    """Makes new tensors on the CPU, and puts the global generator back afterwards."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        yield


def to_safetensors(weights: StateDict, metadata: dict[str, str]) -> bytes:
    import safetensors.torch

    # The format has no shared tensors, so a tied weight is written under each of its names.
    seen: set[int] = set()
    separate = {}
    for name, tensor in weights.items():
        if not torch.is_tensor(tensor):
            raise InputError(
                f"The model's {name} is not a tensor, and safetensors holds only tensors. "
                "Save the result of load_model with torch.save instead."
            )
        separate[name] = tensor.clone() if id(tensor) in seen else tensor
        seen.add(id(tensor))
    return safetensors.torch.save(separate, {**metadata, "format": "pt"})
