"""The MLP in Flax."""

import flax.linen as nn
import jax

from algorithmic_efficiency.backends.jax.workload import JaxClassifier

from . import CLASSES


class Mlp(nn.Module):
    width: int

    @nn.compact
    def __call__(self, images: jax.Array, dropout_rate: float = 0.0) -> jax.Array:
        hidden = nn.sigmoid(nn.Dense(self.width)(images.reshape(len(images), -1)))
        return nn.Dense(CLASSES)(hidden)


class Workload(JaxClassifier):
    output_layer = "Dense_1"

    def build_model(self) -> nn.Module:
        return Mlp(self.model_config.width)
