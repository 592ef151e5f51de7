"""The softmax cross-entropy of each token, in JAX."""

import jax
import jax.numpy as jnp

from algorithmic_efficiency.backends.jax.workload import JaxWorkload, masked_loss


class TokenWorkload(JaxWorkload):
    has_large_logits = True

    def loss_fn(
        self,
        label_batch: jax.Array,
        logits_batch: jax.Array,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, jax.Array]:
        """Returns the cross-entropy. `n_valid_examples` counts tokens."""
        logits = jnp.asarray(logits_batch, jnp.float32)
        # A comparison, as its gradient fuses with the softmax's where an index's is a scatter.
        is_label = label_batch[..., None] == jnp.arange(logits.shape[-1])
        expected = (1 - label_smoothing) * jnp.where(is_label, logits, 0).sum(axis=-1)
        expected += label_smoothing * logits.mean(axis=-1)
        losses = jax.nn.logsumexp(logits, axis=-1) - expected
        return masked_loss(losses, jnp.ones_like(losses) if mask_batch is None else mask_batch)
