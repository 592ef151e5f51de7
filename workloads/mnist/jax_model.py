"""The MLP and its loss in Flax."""

import flax.linen as nn
import jax

from algorithmic_efficiency.backends.jax.workload import JaxWorkload, masked_loss

from . import CLASSES


class Mlp(nn.Module):
    width: int

    @nn.compact
    def __call__(self, images: jax.Array, dropout_rate: float = 0.0) -> jax.Array:
        hidden = nn.sigmoid(nn.Dense(self.width)(images.reshape(len(images), -1)))
        return nn.Dense(CLASSES)(hidden)


class Workload(JaxWorkload):
    def build_model(self) -> nn.Module:
        return Mlp(self.model_config.width)

    def is_output_params(self, param_key: str) -> bool:
        return param_key == "Dense_1"

    def loss_fn(
        self,
        label_batch: jax.Array,
        logits_batch: jax.Array,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, jax.Array]:
        labels = (1 - label_smoothing) * nn.one_hot(label_batch, CLASSES)
        labels += label_smoothing / CLASSES
        return masked_loss(-(labels * nn.log_softmax(logits_batch)).sum(axis=-1), mask_batch)
