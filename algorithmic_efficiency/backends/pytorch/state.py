"""Tensors, modules and optimizers as checkpoints store them."""

from typing import Any

import numpy as np
import torch

from algorithmic_efficiency.backends.base import Parts


def dump_tensor(tensor: torch.Tensor) -> tuple[np.ndarray, dict[str, Any]]:
    facts = {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        # Strides can change the order of a sum, and with it the last bit.
        "axis_order": list(tensor.dim_order()),
        "on_cpu": tensor.is_cpu,
        "requires_grad": tensor.requires_grad,
    }
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
    flat.view(tensor.shape).copy_(tensor.detach())
    return flat.view(torch.uint8).numpy(), facts


def load_tensor(
    content: bytes, facts: dict[str, Any], template: torch.Tensor | None, device: torch.device
) -> torch.Tensor:
    dtype = vars(torch).get(facts["dtype"])
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{facts['dtype']!r} is not a dtype")
    saved = torch.empty(facts["shape"], dtype=dtype)
    saved.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(content, np.uint8)
    target = torch.empty_permuted(
        saved.shape, facts["axis_order"], dtype=dtype, device="cpu" if facts["on_cpu"] else device
    )
    if (
        template is not None
        and (template.shape, template.dtype) == (saved.shape, dtype)
        and (target.is_contiguous() or not template.is_contiguous())
    ):
        # Submissions keep views of their tensors, so the memory has to stay where it is.
        template.detach().copy_(saved)
        return template
    return target.copy_(saved).requires_grad_(facts["requires_grad"])


def take_apart(value: Any) -> Parts | None:
    if isinstance(value, torch.nn.Module):
        return _module_parts(value)
    if isinstance(value, torch.Generator):
        return Parts([("state", value.get_state())], lambda items: value.set_state(items[0][1]))
    if isinstance(value, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler):
        # Not through state_dict: that misses a subclass's attributes, and loading one casts all
        # state to the parameters' dtype.
        def rebuild(items: list[tuple[Any, Any]]) -> Any:
            vars(value).update(items)
            return value

        # A schedule wraps its optimizer's `step`, only to warn of calls in the wrong order.
        return Parts([item for item in vars(value).items() if item[0] != "step"], rebuild)
    return None


def _module_parts(module: torch.nn.Module) -> Parts:
    # By position, since DistributedDataParallel and torch.compile each change the names.
    tensors = [*module.parameters(), *module.buffers()]
    # A submission may accumulate gradients over several steps.
    gradients = [parameter.grad for parameter in module.parameters()]

    def rebuild(items: list[tuple[Any, Any]]) -> torch.nn.Module:
        saved = dict(items)
        for tensor, restored in zip(tensors, saved["tensors"], strict=True):
            if restored is not tensor:
                tensor.data = restored.data
        for parameter, gradient in zip(module.parameters(), saved["gradients"], strict=True):
            parameter.grad = gradient
        return module

    return Parts([("tensors", list(tensors)), ("gradients", gradients)], rebuild)
