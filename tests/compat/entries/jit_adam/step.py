import functools

import jax
import jax.numpy as jnp
import optax
from algoperf import jax_sharding_utils, spec

# A mesh of its own, beside the harness's.
MESH = jax.sharding.Mesh(jax.devices(), ("batch",))
SPLIT = jax.sharding.NamedSharding(MESH, jax.sharding.PartitionSpec("batch"))
WHOLE = jax_sharding_utils.get_replicate_sharding()


@functools.partial(
    jax.jit,
    static_argnums=(0, 1),
    donate_argnums=(2, 3, 4),
    in_shardings=(WHOLE, WHOLE, WHOLE, SPLIT, WHOLE, WHOLE, WHOLE),
    out_shardings=WHOLE,
)
def train_step(workload, update_fn, model_state, adam, params, batch, rng, smoothing, dropout):
    def mean_loss(params):
        logits, new_state = workload.model_fn(
            params,
            batch,
            model_state,
            spec.ForwardPassMode.TRAIN,
            rng,
            update_batch_norm=True,
            dropout_rate=dropout,
        )
        losses = workload.loss_fn(
            label_batch=batch["targets"],
            logits_batch=logits,
            mask_batch=batch.get("weights"),
            label_smoothing=smoothing,
        )
        return losses["summed"] / losses["n_valid_examples"], new_state

    (loss, model_state), grads = jax.value_and_grad(mean_loss, has_aux=True)(params)
    grads = jax.tree.map(lambda grad: jnp.clip(grad, -0.05, 0.05), grads)
    updates, adam = update_fn(grads, adam, params)
    return adam, optax.apply_updates(params, updates), model_state, loss
