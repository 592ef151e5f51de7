"""Describes a network and draws its initial weights, without a framework."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from algorithmic_efficiency.spec import ParameterType, Tensor

OUTPUT_LAYER = "head"
NORM_EPSILON = 1e-5


@dataclasses.dataclass(frozen=True)
class Dense:
    """A dense layer. Its weights have the standard deviation `gain / sqrt(inputs)`."""

    inputs: int
    outputs: int
    gain: float = 1.0
    weight_type: ParameterType = ParameterType.WEIGHT
    # None for a layer without a bias.
    bias_type: ParameterType | None = ParameterType.BIAS


@dataclasses.dataclass(frozen=True)
class Conv:
    """A convolution of channels-last images, padded with zeros. `gain` is as in `Dense`."""

    inputs: int
    outputs: int
    gain: float = 1.0
    stride: int = 1
    size = 3
    weight_type = ParameterType.CONV_WEIGHT
    bias_type = ParameterType.BIAS


@dataclasses.dataclass(frozen=True)
class Embedding:
    """A table of `count` vectors."""

    count: int
    width: int
    std: float
    weight_type = ParameterType.EMBEDDING
    bias_type = None


@dataclasses.dataclass(frozen=True)
class Norm:
    """Layer norm over the last axis."""

    width: int
    weight_type = ParameterType.LAYER_NORM_SCALE
    bias_type = ParameterType.LAYER_NORM_BIAS


Layer = Dense | Conv | Embedding | Norm


class Ops(Protocol):
    """What a network needs beyond the operators and methods that both frameworks' arrays have."""

    def layer(self, name: str, values: Tensor) -> Tensor:
        """Applies the layer of this name."""

    def gelu(self, values: Tensor) -> Tensor: ...

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, is_causal: bool) -> Tensor:
        """Returns scaled dot-product attention. The axes are (batch, head, position, feature)."""

    def concatenate(self, parts: list[Tensor]) -> Tensor:
        """Joins arrays along their last axis."""

    def positions(self, sequences: Tensor) -> Tensor:
        """Returns 0, 1, 2... for the second axis, with a first axis of length 1."""


class Network(NamedTuple):
    """The layers by name, and the function that computes the outputs from a batch's `inputs`."""

    layers: Mapping[str, Layer]
    forward: Callable[[Ops, Any], Tensor]


def initial_weights(network: Network, seed: int) -> dict[str, np.ndarray]:
    """Returns each layer's weight or scale, in PyTorch's layout. All biases start at zero."""
    # RandomState, unlike Generator, promises the same stream in every NumPy release.
    random = np.random.RandomState(seed)
    return {name: _draw(layer, random).astype(np.float32) for name, layer in network.layers.items()}


def _draw(layer: Layer, random: np.random.RandomState) -> np.ndarray:
    if isinstance(layer, Norm):
        return np.ones(layer.width)
    if isinstance(layer, Embedding):
        return random.normal(0, layer.std, (layer.count, layer.width))
    window = (layer.size, layer.size) if isinstance(layer, Conv) else ()
    std = layer.gain / math.sqrt(layer.inputs * math.prod(window))
    return random.normal(0, std, (layer.outputs, layer.inputs, *window))
