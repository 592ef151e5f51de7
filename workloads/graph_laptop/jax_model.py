"""graph_laptop in JAX."""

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
        """Returns the cross-entropy. `n_valid_examples` counts labels."""
        labels = (1 - label_smoothing) * label_batch + label_smoothing / 2
        losses = jax.nn.softplus(logits_batch) - labels * logits_batch
        return masked_loss(losses, jnp.ones_like(losses) if mask_batch is None else mask_batch)
