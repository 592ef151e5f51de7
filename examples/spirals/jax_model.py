"""The model in Flax."""

import flax.linen as nn
import jax

from algorithmic_efficiency.backends.jax.workload import JaxClassifier

from . import CLASSES


class Mlp(nn.Module):
    width: int

    @nn.compact
    def __call__(self, points: jax.Array, dropout_rate: float) -> jax.Array:
        for _ in range(2):
            points = nn.relu(nn.Dense(self.width)(points))
        return nn.Dense(CLASSES, name="head")(points)


class Workload(JaxClassifier):
    output_layer = "head"

    def build_model(self) -> nn.Module:
        return Mlp(self.model_config.width)
