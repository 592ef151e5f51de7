"""Adam in the style of the 2024 entries: pmap, no train_state, and dropout left to the harness."""

import functools
import json
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
from flax import jax_utils

from algorithmic_efficiency import spec

from .tally import Tally

LIMIT = json.loads(Path(__file__).with_name("limits.json").read_text())["gradient"]
TRACES = []


def get_batch_size(workload_name):
    raise ValueError(workload_name)


def init_optimizer_state(
    workload: spec.Workload,
    model_params: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    rng: spec.RandomState,
) -> spec.OptimizerState:
    zeros = jax.tree_map(lambda shape: jnp.zeros(shape.shape_tuple), workload.param_shapes)
    chex.assert_trees_all_equal_shapes(zeros, jax_utils.unreplicate(model_params))
    assert {leaf.shape[0] for leaf in jax.tree_leaves(model_params)} == {jax.local_device_count()}
    init_fn, update_fn = optax.adam(hyperparameters.learning_rate)
    state = {
        "adam": jax_utils.replicate(init_fn(zeros)),
        # These have no device axis.
        "tally": Tally(np.zeros(2), steps=0),
        "last_loss": jnp.zeros(()),
        "summarise": jnp.mean,
    }
    return state, update_fn


@functools.partial(
    jax.pmap,
    axis_name="batch",
    in_axes=(None, None, 0, 0, 0, 0, 0, None),
    static_broadcasted_argnums=(0, 1),
    donate_argnums=(2, 3, 4),
)
def train_step(workload, update_fn, model_state, adam, params: chex.ArrayTree, batch, rng, knobs):
    TRACES.append(None)
    assert len(TRACES) == 1, "compiled twice"

    def summed_loss(params):
        logits, new_state = workload.model_fn(
            params, batch, model_state, spec.ForwardPassMode.TRAIN, rng, update_batch_norm=True
        )
        losses = workload.loss_fn(
            label_batch=batch["targets"],
            logits_batch=logits,
            mask_batch=batch.get("weights"),
            label_smoothing=knobs.label_smoothing,
        )
        return losses["summed"], (losses["n_valid_examples"], new_state)

    (loss, (count, model_state)), grads = jax.value_and_grad(summed_loss, has_aux=True)(params)
    loss, count, grads = jax.lax.psum((loss, count, grads), axis_name="batch")
    grads = jax.tree_map(lambda grad: jnp.clip(grad / count, a_min=-LIMIT, a_max=LIMIT), grads)
    updates, adam = update_fn(grads, adam, params)
    return adam, optax.apply_updates(params, updates), model_state, loss / count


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
) -> spec.UpdateReturn:
    state, update_fn = optimizer_state
    if workload.target_metric_name == "mean_average_precision":
        assert batch["inputs"]._fields == jraph.GraphsTuple._fields
    keys = jax.random.split(rng, jax.local_device_count())
    adam, params, model_state, loss = train_step(
        workload,
        update_fn,
        model_state,
        state["adam"],
        current_param_container,
        batch,
        keys,
        hyperparameters,
    )
    tally = state["tally"].add(float(state["last_loss"]))
    if workload.metrics_logger is not None:
        row = {"loss": loss[0], "tally": state["summarise"](tally.sums) / tally.steps}
        workload.metrics_logger.append_scalar_metrics(row, global_step)
    state = {**state, "adam": adam, "tally": tally, "last_loss": loss[0]}
    return (state, update_fn), params, model_state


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
