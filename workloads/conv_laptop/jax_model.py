"""conv_laptop in JAX."""

import jax
import jax.numpy as jnp

from algorithmic_efficiency.backends.jax.workload import masked_loss
from algorithmic_efficiency.workloads._laptop.jax_model import LaptopWorkload
from algorithmic_efficiency.workloads._laptop.layers import Network

from . import network


class Workload(LaptopWorkload):
    def network(self) -> Network:
        return network.build(self.model_config)

    def loss_fn(
        self,
        label_batch: jax.Array,
        logits_batch: jax.Array,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, jax.Array]:
        """Returns the mean squared error of each crop. There are no labels to smooth."""
        return masked_loss(jnp.square(logits_batch - label_batch).mean(axis=(1, 2, 3)), mask_batch)
