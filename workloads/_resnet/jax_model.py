"""The residual network in Flax."""

import functools

import flax.linen as nn
import jax

from algorithmic_efficiency.backends.jax import layers, recomputation
from algorithmic_efficiency.backends.jax.workload import JaxClassifier

from . import BATCH_NORM_DECAY, BATCH_NORM_EPSILON, HEAD_STDDEV, Block, Convolution, ResNetConfig

_norm = functools.partial(nn.BatchNorm, momentum=BATCH_NORM_DECAY, epsilon=BATCH_NORM_EPSILON)


def _convolution(shape: Convolution, name: str, padding: str | int = "SAME") -> nn.Conv:
    size = shape.size, shape.size
    return nn.Conv(shape.outputs, size, shape.stride, padding, use_bias=False, name=name)


class _Block(nn.Module):
    config: ResNetConfig
    block: Block

    @nn.compact
    def __call__(self, inputs: jax.Array, use_running_average: bool) -> jax.Array:
        activation = layers.ACTIVATIONS[self.config.activation]
        norm = functools.partial(_norm, use_running_average)
        *early, last = self.block.branch
        values = inputs
        for index, shape in enumerate(early):
            values = activation(norm()(_convolution(shape, f"Conv_{index}")(values)))
        values = _convolution(last, f"Conv_{len(early)}")(values)
        values = norm(scale_init=nn.initializers.constant(self.config.branch_scale))(values)
        if self.block.shortcut:
            inputs = _convolution(self.block.shortcut, "Conv_proj")(inputs)
            inputs = norm(name="BatchNorm_proj")(inputs)
        return activation(inputs + values)


class ResNet(nn.Module):
    config: ResNetConfig
    classes: int

    @nn.compact
    def __call__(
        self, images: jax.Array, dropout_rate: float = 0.0, use_running_average: bool = True
    ) -> jax.Array:
        config, stem = self.config, self.config.stem()
        values = _convolution(stem, "Conv_init", stem.size // 2)(images)
        values = _norm(use_running_average, name="BatchNorm_init")(values)
        values = layers.ACTIVATIONS[config.activation](values)
        if config.is_large:
            values = nn.max_pool(values, (3, 3), (2, 2), ((1, 1), (1, 1)))
        kind = "BottleneckResNetBlock" if config.is_large else "ResNetBlock"
        # Batch norm needs the whole batch at every layer, so no part of a block can be divided.
        layer = nn.remat(_Block, static_argnums=(2,)) if recomputation.is_on() else _Block
        for index, block in enumerate(config.layout()):
            values = layer(config, block, name=f"{kind}_{index}")(values, use_running_average)
        head = nn.Dense(self.classes, kernel_init=nn.initializers.normal(HEAD_STDDEV))
        return head(values.mean(axis=(1, 2)))


class Workload(JaxClassifier):
    output_layer = "Dense_0"
    recomputes_by_block = True

    def build_model(self) -> nn.Module:
        return ResNet(self.model_config, self.pipeline.num_outputs)
