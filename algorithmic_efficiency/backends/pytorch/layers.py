"""Layers that start and behave as Flax's do, which is how the benchmark defines its models."""

import functools
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": functional.relu,
    "gelu": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}

# The standard deviation of a unit normal that is cut off at -2 and 2.
_TRUNCATED_STD = 0.87962566103423978


def dense(inputs: int, outputs: int) -> nn.Linear:
    """With a LeCun normal kernel and a zero bias."""
    layer = nn.Linear(inputs, outputs)
    std = inputs**-0.5 / _TRUNCATED_STD
    nn.init.trunc_normal_(layer.weight, std=std, a=-2 * std, b=2 * std)
    nn.init.zeros_(layer.bias)
    return layer


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


def dropout(values: torch.Tensor, rate: float) -> torch.Tensor:
    return functional.dropout(values, rate) if rate else values
