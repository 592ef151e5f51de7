"""The same Adam in today's style. It evaluates other weights, and parks the ones that it trains."""

import jax
import jax.numpy as jnp
import optax
from algoperf import jax_sharding_utils, random_utils
from submissions.self_tuning.jit_adam.step import SPLIT, train_step


def get_batch_size(workload_name):
    raise ValueError(workload_name)


def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    assert not hasattr(jax, "tree_map"), "restored for a submission that does not use it"
    assert (random_utils.split(rng, 3) == jax.random.split(rng, 3)).all()
    zeros = jax.tree.map(lambda shape: jnp.zeros(shape.shape_tuple), workload.param_shapes)
    return (optax.adam(hyperparameters.learning_rate).init(zeros), None), None


def update_params(
    workload,
    current_param_container,
    current_params_types,
    model_state,
    hyperparameters,
    batch,
    loss_type,
    optimizer_state,
    eval_results,
    global_step,
    rng,
    train_state=None,
):
    assert train_state["is_time_remaining"]
    assert jax_sharding_utils.get_batch_dim_sharding() == SPLIT
    (adam, parked), _ = optimizer_state
    if not hasattr(update_params, "update_fn"):
        update_params.update_fn = optax.adam(hyperparameters.learning_rate).update
    adam, params, model_state, loss = train_step(
        workload,
        update_params.update_fn,
        model_state,
        adam,
        current_param_container if parked is None else parked,
        batch,
        rng,
        hyperparameters.label_smoothing,
        hyperparameters.passed_dropout_rate,
    )
    if workload.metrics_logger is not None:
        workload.metrics_logger.append_scalar_metrics({"loss": loss}, global_step)
    return ((adam, None), None), params, model_state


def prepare_for_eval(
    workload,
    current_param_container,
    current_params_types,
    model_state,
    hyperparameters,
    loss_type,
    optimizer_state,
    eval_results,
    global_step,
    rng,
):
    (adam, _), _ = optimizer_state
    shown = jax.tree.map(lambda leaf: leaf * hyperparameters.shown, current_param_container)
    return ((adam, current_param_container), None), shown, model_state


def data_selection(
    workload,
    input_queue,
    optimizer_state,
    current_param_container,
    model_state,
    hyperparameters,
    global_step,
    rng,
):
    return next(input_queue)
