"""The vision transformer in Flax."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from algorithmic_efficiency.backends.jax import layers
from algorithmic_efficiency.backends.jax.workload import JaxClassifier

from . import VitConfig
from .positions import position_code

_XAVIER = nn.initializers.xavier_uniform()
_dense = functools.partial(nn.Dense, kernel_init=_XAVIER, bias_init=nn.initializers.normal(1e-6))
_attention = functools.partial(nn.MultiHeadDotProductAttention, kernel_init=_XAVIER)


class _Mlp(nn.Module):
    width: int
    is_gated: bool = False

    @nn.compact
    def __call__(self, tokens: jax.Array, dropout_rate: float) -> jax.Array:
        hidden = nn.gelu(_dense(self.width)(tokens))
        if self.is_gated:
            hidden *= _dense(self.width)(hidden)
        return _dense(tokens.shape[-1])(layers.dropout(self, hidden, dropout_rate))


class _Block(nn.Module):
    config: VitConfig

    @nn.compact
    def __call__(self, tokens: jax.Array, dropout_rate: float) -> jax.Array:
        config = self.config
        attention = _attention(config.heads, name="MultiHeadDotProductAttention_1")
        mlp = _Mlp(config.mlp_width, config.mlp == "gated", name="MlpBlock_3")
        for norm, branch in (
            (nn.LayerNorm(name="LayerNorm_0"), attention),
            (nn.LayerNorm(name="LayerNorm_2"), lambda values: mlp(values, dropout_rate)),
        ):
            if config.norm == "before":
                tokens += layers.dropout(self, branch(norm(tokens)), dropout_rate)
            else:
                tokens = norm(tokens + layers.dropout(self, branch(tokens), dropout_rate))
        return tokens


class _Encoder(nn.Module):
    config: VitConfig

    @nn.compact
    def __call__(self, tokens: jax.Array, dropout_rate: float) -> jax.Array:
        for index in range(self.config.depth):
            tokens = _Block(self.config, name=f"encoderblock_{index}")(tokens, dropout_rate)
        if self.config.norm == "after":
            return tokens
        return nn.LayerNorm(name="encoder_layernorm")(tokens)


class _AttentionPooling(nn.Module):
    config: VitConfig

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        probe = self.param("probe", _XAVIER, (1, 1, self.config.width))
        pooled = _attention(self.config.heads)(jnp.tile(probe, (len(tokens), 1, 1)), tokens)[:, 0]
        return pooled + _Mlp(self.config.mlp_width, name="MlpBlock_0")(nn.LayerNorm()(pooled), 0.0)


class Vit(nn.Module):
    config: VitConfig
    classes: int

    @nn.compact
    def __call__(self, images: jax.Array, dropout_rate: float = 0.0) -> jax.Array:
        config, patch = self.config, (self.config.patch_side,) * 2
        tokens = nn.Conv(config.width, patch, patch, "VALID", name="conv_patch_extract")(images)
        tokens = tokens.reshape(len(images), -1, config.width) + position_code(config)
        tokens = layers.dropout(self, tokens, dropout_rate)
        tokens = _Encoder(config, name="Transformer")(tokens, dropout_rate)
        if config.pooling == "attention":
            pooled = _AttentionPooling(config, name="MAPHead_0")(tokens)
        else:
            pooled = tokens.mean(axis=1)
        pooled = nn.tanh(nn.Dense(config.width, name="pre_logits")(pooled))
        return nn.Dense(self.classes, kernel_init=nn.initializers.zeros, name="head")(pooled)


class Workload(JaxClassifier):
    output_layer = "head"

    def build_model(self) -> nn.Module:
        return Vit(self.model_config, self.pipeline.num_outputs)
