"""The U-Net's parameters and loss in Flax. Flax names the parameters after the classes here."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from algorithmic_efficiency.backends.jax import layers
from algorithmic_efficiency.backends.jax.workload import JaxWorkload, masked_loss

from . import INSTANCE_NORM_EPSILON, LAYER_NORM_EPSILON, LEAKY_SLOPE, UNetConfig


def _instance_norm(images: jax.Array) -> jax.Array:
    centred = images - images.mean(axis=(1, 2), keepdims=True)
    variance = jnp.square(centred).mean(axis=(1, 2), keepdims=True)
    return centred * jax.lax.rsqrt(variance + INSTANCE_NORM_EPSILON)


def _activate(config: UNetConfig, images: jax.Array) -> jax.Array:
    return nn.tanh(images) if config.activation == "tanh" else nn.leaky_relu(images, LEAKY_SLOPE)


def _halved(images: jax.Array) -> jax.Array:
    count, height, width, channels = images.shape
    even = images[:, : height - height % 2, : width - width % 2]
    return even.reshape(count, height // 2, 2, width // 2, 2, channels).mean(axis=(2, 4))


class ConvBlock(nn.Module):
    config: UNetConfig
    channels: int

    @nn.compact
    def __call__(self, images: jax.Array, dropout_rate: float) -> jax.Array:
        for _ in range(2):
            images = nn.Conv(self.channels, (3, 3), use_bias=False)(images)
            if self.config.norm == "layer":
                images = nn.LayerNorm(LAYER_NORM_EPSILON, reduction_axes=(1, 2, 3))(images)
            else:
                images = _instance_norm(images)
            whole_channels = jnp.ones((len(images), 1, 1, self.channels), images.dtype)
            kept = layers.dropout(self, whole_channels, dropout_rate)
            images = _activate(self.config, images) * kept
        return images


class ConvTranspose(nn.Module):
    """`nn.ConvTranspose` of size 2 and stride 2. Its windows do not overlap: it is one product."""

    channels: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        count, height, width, inputs = images.shape
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (2, 2, inputs, self.channels))
        blocks = jnp.einsum("nijc,abco->niajbo", images, kernel[::-1, ::-1])
        return blocks.reshape(count, 2 * height, 2 * width, self.channels)


class TransposeConvBlock(nn.Module):
    config: UNetConfig
    channels: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        return _activate(self.config, _instance_norm(ConvTranspose(self.channels)(images)))


class UNet(nn.Module):
    config: UNetConfig

    @nn.compact
    def __call__(self, inputs: jax.Array, dropout_rate: float = 0.0) -> jax.Array:
        config, images, skips = self.config, inputs[..., jnp.newaxis], []
        for channels in config.widths[:-1]:
            skips.append(ConvBlock(config, channels)(images, dropout_rate))
            images = _halved(skips[-1])
        images = ConvBlock(config, config.widths[-1])(images, dropout_rate)
        for skip in reversed(skips):
            _, height, width, channels = skip.shape
            images = TransposeConvBlock(config, channels)(images)
            if images.shape != skip.shape:
                padding = (0, 0), (0, height % 2), (0, width % 2), (0, 0)
                images = jnp.pad(images, padding, "reflect")
            images = jnp.concatenate([images, skip], axis=-1)
            images = ConvBlock(config, channels)(images, dropout_rate)
        return nn.Conv(1, (1, 1))(images)[..., 0]


class Workload(JaxWorkload):
    output_layer = "Conv_0"

    def build_model(self) -> nn.Module:
        return UNet(self.model_config)

    def output_activation_fn(self, logits_batch: jax.Array, framework: str) -> jax.Array:
        return logits_batch

    def loss_fn(
        self,
        label_batch: jax.Array,
        logits_batch: jax.Array,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, jax.Array]:
        """Returns the mean absolute error. Label smoothing does not apply."""
        return masked_loss(jnp.abs(logits_batch - label_batch).mean(axis=(1, 2)), mask_batch)
