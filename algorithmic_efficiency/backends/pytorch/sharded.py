"""Models and tensors that a submission has sharded over the ranks, with `fully_shard` or DTensor.

Importing PyTorch's modules for them is slow, and nothing is sharded unless they have been imported.
"""

import collections
import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

_FSDP = "torch.distributed.fsdp"


def is_dtensor(value: Any) -> bool:
    package = sys.modules.get("torch.distributed.tensor")
    return package is not None and isinstance(value, package.DTensor)


def local(tensor: Any) -> torch.Tensor:
    """Returns this rank's part of a tensor, in the same memory."""
    return tensor.detach().to_local() if is_dtensor(tensor) else tensor


def whole(tensor: Any) -> torch.Tensor:
    """Returns all of a tensor's values. Every rank that holds a part must call this."""
    if not is_dtensor(tensor):
        return tensor
    # The shards may have been offloaded to the CPU.
    return tensor.detach().to(tensor.device_mesh.device_type).full_tensor()


def _fsdp_modules(model: nn.Module) -> list[Any]:
    package = sys.modules.get(_FSDP)
    return [m for m in model.modules() if isinstance(m, package.FSDPModule)] if package else []


def own_class(layer: nn.Module) -> type:
    """Returns the class that a layer had before `fully_shard` replaced it."""
    return next(kind for kind in type(layer).__mro__ if not kind.__module__.startswith(_FSDP))


def reshard(model: nn.Module) -> None:
    """Makes `model.parameters()` the shards. After a forward pass, they may be whole copies."""
    for module in _fsdp_modules(model):
        module.reshard()


def has_unreduced_gradients(model: nn.Module) -> bool:
    """Returns whether FSDP holds gradients that are in no `.grad`. It has no public way to ask."""
    for module in _fsdp_modules(model):
        state = module._get_fsdp_state()
        # Earlier releases of PyTorch have at most one group.
        groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
        for group in filter(None, groups):
            held = [group._partial_reduce_output]
            for parameter in group.fsdp_params:
                held.append(parameter.unsharded_accumulated_grad)
                held.append(getattr(getattr(parameter, "_unsharded_param", None), "grad", None))
            if any(gradient is not None for gradient in held):
                return True
    return False


@contextlib.contextmanager
def gathered(model: nn.Module) -> Iterator[None]:
    """Makes the model an ordinary one with whole weights during the block. All ranks must enter.

    FSDP's own gathering cannot serve an evaluation. It needs all ranks to call the same layers,
    and a beam search stops on each rank by itself, and reads weights without calling their layers.
    """
    reshard(model)
    copies: dict[int, nn.Parameter] = {}
    with contextlib.ExitStack() as stack:
        for layer in model.modules():
            for name, shard in list(layer._parameters.items()):
                if is_dtensor(shard):
                    # A tied weight stays one tensor.
                    if id(shard) not in copies:
                        copies[id(shard)] = nn.Parameter(whole(shard), requires_grad=False)
                    stack.callback(layer._parameters.__setitem__, name, shard)
                    layer._parameters[name] = copies[id(shard)]
        for layer in _fsdp_modules(model):
            for name in ("_forward_pre_hooks", "_forward_hooks"):
                hooks = getattr(layer, name)
                stack.callback(setattr, layer, name, hooks)
                others = (item for item in hooks.items() if not _is_from_fsdp(item[1]))
                setattr(layer, name, collections.OrderedDict(others))
        yield


def _is_from_fsdp(hook: Any) -> bool:
    function = getattr(hook, "func", hook)
    return str(getattr(function, "__module__", "")).startswith(_FSDP)


class _IdleWrapper(nn.parallel.DistributedDataParallel):
    """What is left of DistributedDataParallel around a model that reduces its own gradients."""

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        return self.module(*inputs, **keywords)


def release_replicas(model: nn.Module) -> None:
    """Frees DistributedDataParallel's whole weights and gradient buckets, if all are sharded now.

    The wrapper is changed in place, because the submission may have kept it.
    """
    for wrapper in model.modules():
        if type(wrapper) is nn.parallel.DistributedDataParallel:
            trained = [p for p in wrapper.parameters() if p.requires_grad]
            if trained and all(map(is_dtensor, trained)):
                wrapper.__class__ = _IdleWrapper
                for name in ("reducer", "logger", "_module_parameters"):
                    setattr(wrapper, name, None)
