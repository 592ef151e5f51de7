"""Layers that Flax does not have in the form that the benchmark needs."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": nn.relu,
    "gelu": nn.gelu,
    "silu": nn.silu,
}


def dropout(module: nn.Module, values: jax.Array, rate: float | jax.Array) -> jax.Array:
    """Applies dropout. Unlike in `nn.Dropout`, the rate may be a traced value."""
    if isinstance(rate, int | float) and rate == 0:
        return values
    key = module.make_rng("dropout")
    if jax.default_backend() == "cpu" and jax.device_count() == 1:
        # On a CPU the default generator takes eight times as long as Philox.
        # JAX 0.10 cannot shard Philox over several devices.
        words = jnp.resize(jax.random.key_data(key), (2,))
        key = jax.random.wrap_key_data(words, impl="philox4x32")
    kept = jax.random.bernoulli(key, 1 - rate, values.shape)
    return jnp.where(kept, values / (1 - rate), 0)
