"""Makes a Flax module of a `Network`."""

import abc
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.jax.workload import JaxWorkload

from . import layers


def _module(layer: layers.Layer, name: str) -> nn.Module:
    match layer:
        case layers.Dense():
            return nn.Dense(layer.outputs, use_bias=layer.bias_type is not None, name=name)
        case layers.Conv():
            window = layer.size, layer.size
            return nn.Conv(layer.outputs, window, layer.stride, layer.size // 2, name=name)
        case layers.Embedding():
            return nn.Embed(layer.count, layer.width, name=name)
        case layers.Norm():
            return nn.LayerNorm(layers.NORM_EPSILON, use_fast_variance=False, name=name)


def _parameters(network: layers.Network, seed: int) -> dict[str, dict[str, np.ndarray]]:
    """Returns the initial weights in Flax's layout and under its names."""
    tree = {}
    for name, weight in layers.initial_weights(network, seed).items():
        match layer := network.layers[name]:
            case layers.Embedding():
                tree[name] = {"embedding": weight}
            case layers.Norm():
                tree[name] = {"scale": weight}
            case _:
                tree[name] = {"kernel": weight.transpose(*range(2, weight.ndim), 1, 0).copy()}
        if layer.bias_type:
            tree[name]["bias"] = np.zeros(len(weight), np.float32)
    return tree


class _Ops:
    def __init__(self, network: layers.Network) -> None:
        self._layers = network.layers

    def layer(self, name: str, values: jax.Array) -> jax.Array:
        return _module(self._layers[name], name)(values)

    def gelu(self, values: jax.Array) -> jax.Array:
        return nn.gelu(values, approximate=False)

    def attend(
        self, queries: jax.Array, keys: jax.Array, values: jax.Array, is_causal: bool
    ) -> jax.Array:
        scores = queries @ keys.swapaxes(-1, -2) / math.sqrt(keys.shape[-1])
        if is_causal:
            scores = jnp.where(np.tri(keys.shape[-2], dtype=bool), scores, -jnp.inf)
        return nn.softmax(scores) @ values

    def concatenate(self, parts: list[jax.Array]) -> jax.Array:
        return jnp.concatenate(parts, axis=-1)

    def positions(self, sequences: jax.Array) -> jax.Array:
        return jnp.arange(sequences.shape[1])[None]


class LaptopWorkload(JaxWorkload):
    """A subclass defines `network` and `loss_fn`."""

    output_layer = layers.OUTPUT_LAYER

    @abc.abstractmethod
    def network(self) -> layers.Network: ...

    def build_model(self) -> nn.Module:
        network = self.network()

        class Model(nn.Module):
            @nn.compact
            def __call__(self, inputs: Any, dropout_rate: float = 0.0) -> jax.Array:
                return network.forward(_Ops(network), inputs)

        return Model()

    def _initialize(self, key: jax.Array) -> Any:
        network = self.network()
        # The key is traced here, so NumPy sees it only through a callback.
        params = jax.pure_callback(
            lambda words: _parameters(network, int(np.asarray(words)[0])),
            _parameters(network, 0),
            jax.random.key_data(key),
        )
        return {"params": params}

    def _parameter_types(self, shapes: spec.ParameterShapeTree) -> spec.ParameterTypeTree:
        return {
            name: {
                kind: layer.bias_type if kind == "bias" else layer.weight_type
                for kind in shapes[name]
            }
            for name, layer in self.network().layers.items()
        }
