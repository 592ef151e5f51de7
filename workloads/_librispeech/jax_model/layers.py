"""The layers that both speech models have. `real` is (batch, frames, 1), and 0 on padding.

Flax names a layer after its class, so these classes have the benchmark's names.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from .. import SpeechConfig, features

Activation = Callable[[jax.Array], jax.Array]

xavier = nn.initializers.xavier_uniform()
dense = functools.partial(nn.Dense, kernel_init=xavier)


def _scale_and_bias(module: nn.Module, width: int) -> tuple[jax.Array, jax.Array]:
    """Returns a norm's factor and bias. The factor is 1 + scale, so it decays towards 1."""
    scale, bias = (module.param(n, nn.initializers.zeros, (width,)) for n in ("scale", "bias"))
    return 1 + scale, bias


class LayerNorm(nn.Module):
    @nn.compact
    def __call__(self, values: jax.Array) -> jax.Array:
        factor, bias = _scale_and_bias(self, values.shape[-1])
        centred = values - values.mean(-1, keepdims=True)
        variance = jnp.square(centred).mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + 1e-6) * factor + bias


def _sum_over_batch(values: jax.Array) -> jax.Array:
    total = values.sum((0, 1))
    try:
        return jax.lax.psum(total, "batch")
    except NameError:
        # Outside `pmap` there is no such axis, and an array spans the devices by itself.
        return total


class BatchNorm(nn.Module):
    """Over the real frames of the global batch. Padded frames come out as 0."""

    config: SpeechConfig
    use_running_average: bool

    @nn.compact
    def __call__(self, values: jax.Array, real: jax.Array) -> jax.Array:
        width = self.config.width
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, width)
        running_variance = self.variable("batch_stats", "var", jnp.ones, width)
        mean, variance = running_mean.value, running_variance.value
        if not self.use_running_average:
            weights = real / jnp.maximum(_sum_over_batch(real), 1)
            mean = _sum_over_batch(values * weights)
            variance = _sum_over_batch(jnp.square(values - mean) * weights)
            for running, batch in ((running_mean, mean), (running_variance, variance)):
                running.value += (batch - running.value) / self.config.batch_norm_steps
        factor, bias = _scale_and_bias(self, width)
        return ((values - mean) * (factor * jax.lax.rsqrt(variance + 1e-3)) + bias) * real


def _power_spectrum(frames: jax.Array) -> jax.Array:
    if jax.device_count() == 1:
        return features.power_spectrum(jnp, frames)
    # XLA does not divide an FFT among devices: each would gather and transform the whole batch.
    basis = np.fft.rfft(np.eye(frames.shape[-1]), features.FFT_SIZE)
    real, imaginary = (
        jnp.matmul(frames, part.astype(np.float32), precision="highest")
        for part in (basis.real, basis.imag)
    )
    return real**2 + imaginary**2


def front_end(
    module: nn.Module, config: SpeechConfig, inputs: tuple[jax.Array, jax.Array], augment: bool
) -> tuple[jax.Array, jax.Array]:
    frames, real = features.windowed_frames(jnp, features.constants(), *inputs)
    with jax.default_matmul_precision("float32"):
        values = features.log_mel(jnp, features.constants(), _power_spectrum(frames))
    if augment:
        uniform = functools.partial(jax.random.uniform, module.make_rng("dropout"))
        values = features.spec_augment(jnp, config, values, real, uniform)
    return values, real[:, :, None]


class Subsample(nn.Module):
    """Keeps one frame in four."""

    width: int
    activation: Activation

    @nn.compact
    def __call__(self, values: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array]:
        image = values[..., None]
        for number in range(2):
            convolution = nn.Conv(
                self.width,
                kernel_size=(3, 3),
                strides=2,
                padding=[features.subsampling_padding(length) for length in image.shape[1:3]],
                kernel_init=xavier,
                name=f"Conv2dSubsampling_{number}",
            )
            real = real[:, ::2]
            image = self.activation(convolution(image)) * real[..., None]
        return dense(self.width)(image.reshape(*image.shape[:2], -1)), real
