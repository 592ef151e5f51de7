"""Layers with Flax's initializers and defaults, by which the benchmark defines its models."""

import functools
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn
from torch.nn import functional

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)

ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": functional.relu,
    "gelu": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}

# The standard deviation of a unit normal that is cut off at -2 and 2.
_TRUNCATED_STD = 0.87962566103423978


def lecun(layer: Layer) -> Layer:
    """Gives a dense or convolutional layer a LeCun normal kernel and a zero bias."""
    std = layer.weight[0].numel() ** -0.5 / _TRUNCATED_STD
    nn.init.trunc_normal_(layer.weight, std=std, a=-2 * std, b=2 * std)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def dense(inputs: int, outputs: int) -> nn.Linear:
    return lecun(nn.Linear(inputs, outputs))


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


def dropout(values: torch.Tensor, rate: float) -> torch.Tensor:
    return functional.dropout(values, rate) if rate else values


def has_hooks(model: nn.Module) -> bool:
    """Returns whether calling the model or any of its layers would run more than its class's code.

    That is so with a forward or backward hook, its own or a global one, and with a `forward` that
    was assigned to the instance. A model may skip calls of its layers only if this is false.
    """
    return bool(nn.modules.module._has_any_global_hook()) or _has_own_hooks(model)


def _has_own_hooks(module: nn.Module) -> bool:
    # PyTorch has no public way to ask. These are the attributes that `Module.__call__` looks at.
    if (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
    ):
        return True
    return any(child is not None and _has_own_hooks(child) for child in module._modules.values())


def stop_in_place_if_hooked(model: nn.Module) -> None:
    """Makes the model's activations write to new tensors from now on, if it has hooks.

    In place they would overwrite the output that a forward hook has kept, and PyTorch refuses them
    after a layer with a full backward hook. The numbers are the same either way.
    """
    if has_hooks(model):
        for layer in model.modules():
            if isinstance(layer, nn.ReLU | nn.LeakyReLU) and layer.inplace:
                layer.inplace = False
