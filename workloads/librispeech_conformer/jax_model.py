"""The Conformer in Flax. `real` is (batch, frames, 1), and 0 on padding.

Flax names a layer after its class, so these classes have the benchmark's names.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from algorithmic_efficiency.backends.jax.layers import ACTIVATIONS, dropout
from algorithmic_efficiency.backends.jax.recomputation import in_parts

from .._librispeech.jax_model.layers import (
    BatchNorm,
    LayerNorm,
    Subsample,
    dense,
    front_end,
    xavier,
)
from .._librispeech.jax_model.workload import JaxSpeechWorkload, Pair
from .._librispeech.workload import Noise
from . import ConformerConfig
from .constants import CONVOLUTION_TAPS, QUERY_FACTOR, position_code


class FeedForwardModule(nn.Module):
    config: ConformerConfig

    @nn.compact
    def __call__(self, values: jax.Array, real: jax.Array) -> jax.Array:
        hidden = dense(4 * self.config.width)(LayerNorm()(values))
        return dense(self.config.width)(ACTIVATIONS[self.config.activation](hidden)) * real


class QueryScaler(nn.Module):
    @nn.compact
    def __call__(self, queries: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.zeros, queries.shape[-1:])
        return queries * (QUERY_FACTOR * nn.softplus(scale))


class MultiHeadDotProductAttention(nn.Module):
    config: ConformerConfig

    @nn.compact
    def __call__(self, values: jax.Array, real: jax.Array) -> jax.Array:
        config = self.config
        project = functools.partial(nn.DenseGeneral, kernel_init=xavier)
        queries, keys, contents = (
            project((config.heads, config.width // config.heads), name=name)(values)
            for name in ("query", "key", "value")
        )
        visible = real[:, None, None, :, 0] > 0
        mixed = jax.nn.dot_product_attention(QueryScaler()(queries), keys, contents, mask=visible)
        return project(config.width, (-2, -1), name="out")(mixed * config.attention_temperature)


class MultiHeadedSelfAttention(nn.Module):
    config: ConformerConfig

    @nn.compact
    def __call__(self, values: jax.Array, real: jax.Array) -> jax.Array:
        return MultiHeadDotProductAttention(self.config)(LayerNorm()(values), real)


class Conv(nn.Module):
    """Depthwise, over time. XLA fuses these few shifted products, and their gradients."""

    @nn.compact
    def __call__(self, values: jax.Array) -> jax.Array:
        _, frames, width = values.shape
        kernel = self.param("kernel", xavier, (CONVOLUTION_TAPS, 1, width))
        reach = CONVOLUTION_TAPS // 2
        padded = jnp.pad(values, ((0, 0), (reach, reach), (0, 0)))
        products = [padded[:, tap : tap + frames] * kernel[tap] for tap in range(CONVOLUTION_TAPS)]
        return functools.reduce(jnp.add, products)


class ConvolutionBlock(nn.Module):
    config: ConformerConfig
    use_running_average: bool

    @nn.compact
    def __call__(self, values: jax.Array, real: jax.Array) -> jax.Array:
        config = self.config

        def convolve(_: nn.Module, values: jax.Array, real: jax.Array) -> jax.Array:
            values = LayerNorm()(values)
            gated = dense(config.width)(values) * nn.sigmoid(dense(config.width)(values)) * real
            return Conv()(gated)

        convolved = in_parts(self, convolve, values, real)
        normalised = BatchNorm(config, self.use_running_average)(convolved, real)
        return dense(config.width)(ACTIVATIONS[config.activation](normalised))


class ConformerBlock(nn.Module):
    config: ConformerConfig
    use_running_average: bool

    @nn.compact
    def __call__(self, values: jax.Array, real: jax.Array, rate: float | jax.Array) -> jax.Array:
        config = self.config

        def before(module: nn.Module, values: jax.Array, real: jax.Array) -> jax.Array:
            values += 0.5 * dropout(module, FeedForwardModule(config)(values, real), rate)
            return values + dropout(module, MultiHeadedSelfAttention(config)(values, real), rate)

        def after(module: nn.Module, values: jax.Array, real: jax.Array) -> jax.Array:
            values += 0.5 * dropout(module, FeedForwardModule(config)(values, real), rate)
            return LayerNorm()(values) if config.post_layer_norm else values

        values = in_parts(self, before, values, real)
        values += ConvolutionBlock(config, self.use_running_average)(values, real)
        return in_parts(self, after, values, real)


class Conformer(nn.Module):
    config: ConformerConfig
    num_outputs: int

    @nn.compact
    def __call__(self, inputs: Pair, noise: Noise, use_running_average: bool = True) -> Pair:
        config = self.config

        def embed(module: nn.Module, inputs: Pair) -> Pair:
            values, real = front_end(module, config, inputs, noise.spec_augment)
            values, real = Subsample(config.width, nn.relu)(values, real)
            values += position_code(*values.shape[1:])
            return dropout(module, values, noise.input_dropout), real

        values, real = in_parts(self, embed, inputs)
        for _ in range(config.blocks):
            values = ConformerBlock(config, use_running_average)(values, real, noise.dropout)
        return dense(self.num_outputs)(LayerNorm()(values)), 1 - real[:, :, 0]


class Workload(JaxSpeechWorkload):
    network = Conformer
