"""DLRM's parameters and loss in Flax."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from algorithmic_efficiency.backends.jax import layers
from algorithmic_efficiency.backends.jax.workload import JaxWorkload, masked_loss

from . import CATEGORIES, COUNTS, DlrmConfig

_BOTTOM_KERNEL = nn.initializers.glorot_uniform()
_TOP_KERNEL = nn.initializers.variance_scaling(1, "fan_avg", "normal")


def _dense(width: int, kernel_init: nn.initializers.Initializer) -> nn.Dense:
    return nn.Dense(width, kernel_init=kernel_init, bias_init=nn.initializers.normal(width**-0.5))


class Dlrm(nn.Module):
    config: DlrmConfig

    @nn.compact
    def __call__(self, inputs: jax.Array, dropout_rate: float = 0.0) -> jax.Array:
        config = self.config

        def norm(values: jax.Array) -> jax.Array:
            return nn.LayerNorm(epsilon=1e-6)(values) if config.has_layer_norm else values

        def mlp(values: jax.Array, is_top: bool) -> jax.Array:
            widths = config.top_widths if is_top else config.bottom_widths
            for number, width in enumerate(widths):
                layer = _dense(width, _TOP_KERNEL if is_top else _BOTTOM_KERNEL)
                branch = norm(nn.relu(layer(values)))
                if is_top and number == len(widths) - 1:
                    branch = layers.dropout(self, branch, dropout_rate)
                values = values + branch if config.is_residual and number else branch
            return values

        bottom = mlp(inputs[:, :COUNTS], is_top=False)
        shape = config.vocab_size, config.embedding_width
        table = self.param("embedding_table", nn.initializers.uniform(config.table_scale), shape)
        rows = inputs[:, COUNTS:].astype(jnp.int32) % config.vocab_size
        features = norm(jnp.take(table, rows, axis=0, mode="clip"))
        if not config.is_residual:
            vectors = jnp.concatenate([bottom[:, np.newaxis], features], axis=1)
            first, second = np.triu_indices(CATEGORIES + 1)
            features = (vectors @ vectors.mT)[:, first, second]
        top = jnp.concatenate([bottom, features.reshape(len(inputs), -1)], axis=1)
        hidden = mlp(top, is_top=True)
        return _dense(1, _TOP_KERNEL)(hidden)


class Workload(JaxWorkload):
    output_layer = "Dense_7"

    def build_model(self) -> nn.Module:
        return Dlrm(self.model_config)

    def loss_fn(
        self,
        label_batch: jax.Array,
        logits_batch: jax.Array,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, jax.Array]:
        """Returns the binary cross-entropy. The benchmark ignores label smoothing here."""
        labels, logits = label_batch.reshape(-1), logits_batch.reshape(-1)
        if mask_batch is not None:
            mask_batch = mask_batch.reshape(-1)
            labels = jnp.where(mask_batch != 0, labels, 0)
        losses = -labels * nn.log_sigmoid(logits) - (1 - labels) * nn.log_sigmoid(-logits)
        return masked_loss(losses, mask_batch)
