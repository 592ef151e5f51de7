"""The sample's checkpoints hold this file's hash: do not change it."""

import jax
import optax

from algorithmic_efficiency import spec

OPTIMIZER = optax.adam(1e-3)


def get_batch_size(workload_name):
    return 64


def data_selection(workload, input_queue, *_):
    return next(input_queue)


def init_optimizer_state(workload, model_params, *_):
    return OPTIMIZER.init(model_params), OPTIMIZER.update


def update_params(workload, current_param_container, batch, optimizer_state, rng, **_):
    def loss(params):
        logits, _ = workload.model_fn(params, batch, None, spec.ForwardPassMode.TRAIN, rng, True)
        return workload.loss_fn(batch["targets"], logits)["summed"]

    state, update = optimizer_state
    updates, state = update(jax.jit(jax.grad(loss))(current_param_container), state)
    return (state, update), optax.apply_updates(current_param_container, updates), None
