"""The language model in Flax. Classes have the names that the official parameters carry."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.jax import sharding
from algorithmic_efficiency.data.pipeline import Batch

from .._tokens.jax_model import TokenWorkload
from . import EPSILON, INITIAL_STD, LanguageModelConfig, rotation

# The general rules go by words that these names lack.
_TYPES = {
    "query": spec.ParameterType.ATTENTION_Q,
    "key": spec.ParameterType.ATTENTION_K,
    "value": spec.ParameterType.ATTENTION_V,
    "attn_out_proj": spec.ParameterType.ATTENTION_OUT,
    "RMSNorm_0": spec.ParameterType.LAYER_NORM_SCALE,
    "RMSNorm_1": spec.ParameterType.LAYER_NORM_SCALE,
}


def _dense(
    x: jax.Array, outputs: int | tuple[int, int], std: float = INITIAL_STD, name: str | None = None
) -> jax.Array:
    kind: Any = nn.Dense if isinstance(outputs, int) else nn.DenseGeneral
    initial = nn.initializers.normal(std)
    return kind(outputs, use_bias=False, dtype=x.dtype, kernel_init=initial, name=name)(x)


def _rms_norm(x: jax.Array, name: str | None = None) -> jax.Array:
    return nn.RMSNorm(epsilon=EPSILON, dtype=x.dtype, name=name)(x)


def _attention_kernel(values: jax.Array) -> Literal["cudnn", "xla"]:
    """cuDNN's needs half precision, an Ampere GPU or later, and sizes that it has tiles for."""
    device, (_, positions, _, channels) = jax.local_devices()[0], values.shape
    is_nvidia = device.platform == "gpu" and "cuda" in device.client.platform_version
    fits = values.dtype == jnp.bfloat16 and channels in (64, 128) and positions % 64 == 0
    return "cudnn" if is_nvidia and fits and float(device.compute_capability) >= 8 else "xla"


class CausalAttn(nn.Module):
    config: LanguageModelConfig

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        config = self.config
        shape = config.heads, config.width // config.heads
        queries, keys, values = (_dense(x, shape, name=name) for name in ("query", "key", "value"))
        initial = nn.initializers.constant(config.initial_attention_scale)
        scale = self.param("attn_scale", initial, (), jnp.float32)
        counts = jnp.arange(x.shape[1]), jnp.arange(shape[1] // 2)
        queries = rotation.turned_to_unit_length(jnp, queries.astype(jnp.float32), *counts) * scale
        keys = rotation.turned_to_unit_length(jnp, keys.astype(jnp.float32), *counts)
        mixed = jax.nn.dot_product_attention(
            queries.astype(x.dtype),
            keys.astype(x.dtype),
            values,
            scale=1.0,
            is_causal=True,
            implementation="xla" if self.is_initializing() else _attention_kernel(values),
        )
        return _dense(mixed.reshape(x.shape), config.width, config.residual_std, "attn_out_proj")


class Mlp(nn.Module):
    config: LanguageModelConfig

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = nn.glu(_dense(x, 2 * self.config.mlp_width))
        return _dense(hidden, self.config.width, self.config.residual_std)


class _Block(nn.Module):
    config: LanguageModelConfig

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x += CausalAttn(self.config)(_rms_norm(x))
        return x + Mlp(self.config)(_rms_norm(x))


class LanguageModel(nn.Module):
    config: LanguageModelConfig
    vocab_size: int
    bfloat16: bool

    @nn.compact
    def __call__(self, ids: jax.Array, dropout_rate: float = 0.0) -> jax.Array:
        """Returns the logits. The ids may be one-hot. There is no dropout."""
        initial = nn.initializers.normal(INITIAL_STD)
        embed = nn.Embed(self.vocab_size, self.config.width, embedding_init=initial, name="embed")
        # Looked up in float32, so that the gradients of a frequent id are summed in it too.
        x = embed(ids.argmax(axis=-1) if ids.ndim == 3 else ids)
        x = x.astype(jnp.bfloat16 if self.bfloat16 else jnp.float32)
        for number in range(self.config.layers):
            x = _Block(self.config, name=f"blocks_{number}")(x)
        return _rms_norm(x, "out_ln") @ embed.embedding.astype(x.dtype).T


class Workload(TokenWorkload):
    output_layer = "embed"

    def build_model(self) -> nn.Module:
        is_chosen = self.model_config.uses_bfloat16(self.backend.device_type)
        bfloat16 = is_chosen or self.backend.precision == "bfloat16"
        return LanguageModel(self.model_config, self.pipeline.num_outputs, bfloat16)

    def _init_model(self, rng: spec.RandomState) -> spec.ModelInitState:
        initial = super()._init_model(rng)
        shapes, types = self._described()
        types = jax.tree.map_with_path(lambda path, kind: _TYPES.get(path[-2].key, kind), types)
        self._shapes_and_types = shapes, types
        return initial

    @functools.cached_property
    def _forward(self) -> Callable[..., Any]:
        def losses(params: Any, model_state: Any, batch: Batch) -> Any:
            logits, _ = self.model_fn(params, batch, None, spec.ForwardPassMode.EVAL, None, False)
            return {"loss": self.loss_fn(batch["targets"], logits)["per_example"]}

        return jax.jit(losses, out_shardings=sharding.along_batch())
