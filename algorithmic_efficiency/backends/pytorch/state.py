"""Converts tensors, modules and optimizers to what checkpoints store, and back."""

import itertools
import sys
from typing import Any

import numpy as np
import torch
from torch import nn

from algorithmic_efficiency.backends.base import Parts
from algorithmic_efficiency.backends.pytorch import layouts, sharded
from algorithmic_efficiency.checkpoint import names
from algorithmic_efficiency.errors import InputError

# The attributes that every module has, and the one that `Module.compile` adds.
_MODULE_INTERNALS = {*vars(nn.Module()), "_compiled_call_impl"}


def dump_tensor(tensor: torch.Tensor, shares_memory: bool) -> tuple[np.ndarray, dict[str, Any]]:
    if sharded.is_dtensor(tensor):
        content, of_part = dump_tensor(sharded.local(tensor), shares_memory)
        of_whole = {"layout": layouts.describe(tensor), "requires_grad": tensor.requires_grad}
        return content, of_part | of_whole
    facts = {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        # Strides can change the order of a sum, and with it the last bit.
        "axis_order": _axis_order(tensor),
        "on_cpu": tensor.is_cpu,
        "requires_grad": tensor.requires_grad,
    }
    if shares_memory and tensor.numel() and not (tensor.is_conj() or tensor.is_neg()):
        facts["view"] = _place_in_storage(tensor)
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    flat.view(tensor.shape).copy_(tensor.detach())
    return flat.view(torch.uint8).numpy(), facts


def _axis_order(tensor: torch.Tensor) -> list[int]:
    # `dim_order` is slow, and most tensors have their axes in the usual order.
    is_usual = all(outer > inner > 0 for outer, inner in itertools.pairwise(tensor.stride()))
    return list(range(tensor.ndim) if is_usual else tensor.dim_order())


def _place_in_storage(tensor: torch.Tensor) -> dict[str, Any]:
    return {
        "storage_bytes": tensor.untyped_storage().nbytes(),
        "offset": tensor.storage_offset(),
        "strides": list(tensor.stride()),
    }


def read_tensor(content: bytes, facts: dict[str, Any]) -> torch.Tensor:
    """Returns the saved values as a new, contiguous CPU tensor."""
    dtype = vars(torch).get(facts["dtype"])
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{facts['dtype']!r} is not a dtype")
    saved = torch.empty(facts["shape"], dtype=dtype, device="cpu")
    saved.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(content, np.uint8)
    return saved


def load_tensor(
    content: bytes,
    facts: dict[str, Any],
    template: torch.Tensor | None,
    *,
    may_overwrite: bool,
    base: torch.Tensor | None,
    device: torch.device,
) -> torch.Tensor:
    """Restores a tensor. `Backend.load_array` describes the arguments."""
    saved, layout = read_tensor(content, facts), facts.get("layout")
    base = sharded.local(base)
    if layout is None and not sharded.is_dtensor(template):
        return _load_plain(saved, facts, template, may_overwrite, base, device)

    part = None
    if template is not None and sharded.is_dtensor(template):
        layouts.note_mesh(template.device_mesh)  # type: ignore[attr-defined]
        part = sharded.local(template) if layouts.describe(template) == layout else None
    if isinstance(template, nn.Parameter):
        # FSDP keeps a view of each shard, so its memory must stay.
        if part is None or not _are_alike(part, saved):
            raise InputError(
                "Cannot resume: a parameter was saved with another sharding or dtype than it has "
                "after init_optimizer_state. Shard the model there, and leave it so."
            )
        _copy_into(part, saved)
        return template
    restored = _load_plain(
        saved, facts | {"requires_grad": False}, part, may_overwrite, base, device
    )
    if template is not None and restored is part:
        return template
    restored = restored if layout is None else layouts.distribute(restored, layout)
    return restored.requires_grad_(facts["requires_grad"])


def _load_plain(
    saved: torch.Tensor,
    facts: dict[str, Any],
    template: torch.Tensor | None,
    may_overwrite: bool,
    base: torch.Tensor | None,
    device: torch.device,
) -> torch.Tensor:
    device = torch.device("cpu") if facts["on_cpu"] else device
    view = facts.get("view")
    if view is None:
        target = torch.empty_permuted(
            saved.shape, facts["axis_order"], dtype=saved.dtype, device=device
        )
        fits = template is not None and (target.is_contiguous() or not template.is_contiguous())
    else:
        fits = (
            template is not None
            and _place_in_storage(template) == view
            and (base is None or memory_id(base) == memory_id(template))
        )
    # Submissions keep views of their tensors, so the memory stays where it is if it can.
    if template is not None and may_overwrite and fits and _are_alike(template, saved):
        _copy_into(template.detach(), saved)
        return template

    if view is not None:
        # A base that could not be recorded as a view has been restored without the whole storage.
        if base is None or base.untyped_storage().nbytes() != view["storage_bytes"]:
            base = torch.zeros(view["storage_bytes"], dtype=torch.uint8, device=device)
        target = torch.empty(0, dtype=saved.dtype, device=device)
        target.set_(base.untyped_storage(), view["offset"], saved.shape, view["strides"])
    _copy_into(target, saved)
    if isinstance(template, nn.Parameter):
        # The module and its optimizer must go on sharing this very object.
        template.data = target
        return template
    return target.requires_grad_(facts["requires_grad"])


def memory_id(tensor: torch.Tensor) -> int:
    return sharded.local(tensor).untyped_storage().data_ptr()


def _are_alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    return (first.shape, first.dtype) == (second.shape, second.dtype)


def _copy_into(target: torch.Tensor, values: torch.Tensor) -> None:
    # An expanded tensor can only be written along the axes that it really has.
    index = tuple(slice(None) if stride else slice(1) for stride in target.stride())
    target[index].copy_(values[index])


def flatten(value: Any) -> Parts | None:
    """Returns the parts of a module, generator, optimizer or scheduler, and else None."""
    if isinstance(value, nn.Module):
        return _flatten_module(value)
    if isinstance(value, torch.Generator):
        return Parts([("state", value.get_state())], lambda items: value.set_state(items[0][1]))
    if isinstance(value, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler):
        # Not through state_dict: that misses a subclass's attributes, and loading one casts all
        # state to the parameters' dtype.
        def rebuild(items: list[tuple[Any, Any]]) -> Any:
            vars(value).update(items)
            return value

        # A scheduler wraps its optimizer's `step`, only to warn of calls in the wrong order.
        return Parts([item for item in vars(value).items() if item[0] != "step"], rebuild)
    return None


def tensors_in_order(module: nn.Module) -> list[torch.Tensor]:
    """Returns a module's tensors in the order in which checkpoints store them.

    They go by position, because DistributedDataParallel and torch.compile each change the names.
    """
    return [*module.parameters(), *module.buffers()]


def _flatten_module(module: nn.Module) -> Parts:
    sharded.reshard(module)
    if sharded.has_unreduced_gradients(module):
        raise ValueError(
            "FSDP holds gradients that it has not reduced. Leave set_requires_gradient_sync on "
            "for the last backward pass of each call of update_params."
        )
    tensors, parameters = tensors_in_order(module), list(module.parameters())
    # A submission may accumulate gradients over several steps.
    gradients = [parameter.grad for parameter in parameters]
    # It may also keep state in attributes of its own modules, or of the parameters.
    layers = [m for m in module.modules() if names.is_user_code(sharded.own_class(m).__module__)]
    attributes = {
        f"module {index}.{name}": value
        for index, layer in enumerate(layers)
        for name, value in vars(layer).items()
        if name not in _MODULE_INTERNALS
    } | {
        f"parameter {index}.{name}": value
        for index, parameter in enumerate(parameters)
        for name, value in vars(parameter).items()
        # PyTorch marks parameters with private attributes of its own.
        if not name.startswith("_")
    }

    def rebuild(items: list[tuple[Any, Any]]) -> nn.Module:
        saved = dict(items)
        saved.pop("device_mesh", None)
        for tensor, restored in zip(tensors, saved.pop("tensors"), strict=True):
            if restored is not tensor:
                tensor.data = restored.data
        for parameter, gradient in zip(parameters, saved.pop("gradients"), strict=True):
            parameter.grad = gradient
        owners: dict[str, Any] = {f"module {i}": layer for i, layer in enumerate(layers)}
        owners |= {f"parameter {i}": parameter for i, parameter in enumerate(parameters)}
        for key, value in saved.items():
            owner, _, name = key.partition(".")
            vars(owners[owner])[name] = value
        return module

    items = [("tensors", list(tensors)), ("gradients", gradients), *attributes.items()]
    # A mesh can only come from the initial state. So if the model is sharded any later than that,
    # the first checkpoint says so, and not the attempt to resume from it.
    if shard := [parameter for parameter in parameters if sharded.is_dtensor(parameter)]:
        items.append(("device_mesh", shard[0].device_mesh))  # type: ignore[attr-defined]
    return Parts(items, rebuild, optional=attributes.keys())


def plain_state_dict(module: nn.Module) -> dict[str, Any]:
    """Returns the module's own tensors under the names that they have without any wrapper."""
    while (attribute := _wrapped_attribute(module)) is not None:
        module = getattr(module, attribute)
    # A submission may also have compiled single layers.
    return {
        ".".join(part for part in name.split(".") if part != "_orig_mod"): value
        for name, value in module.state_dict(keep_vars=True).items()
    }


def _wrapped_attribute(module: nn.Module) -> str | None:
    """Returns the attribute in which one of PyTorch's wrappers holds the model, if it is one."""
    wrappers = nn.parallel.DistributedDataParallel, nn.DataParallel
    if isinstance(module, (*wrappers, torch.optim.swa_utils.AveragedModel)):
        return "module"
    # Importing the compiler takes seconds, and no model is compiled unless it has been imported.
    compiler = sys.modules.get("torch._dynamo")
    return "_orig_mod" if compiler and isinstance(module, compiler.OptimizedModule) else None
