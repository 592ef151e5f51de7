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
