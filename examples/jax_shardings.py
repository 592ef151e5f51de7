"""AdamW with the weights and the optimizer state sharded over the devices, by `jax.jit`.

JAX_NUM_CPU_DEVICES=2 algoeff run --submission_path=examples/jax_shardings.py \\
    --workload=mnist_mini --framework=jax --tuning_ruleset=self \\
    --experiment_dir=runs --experiment_name=jax_shardings
"""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from algorithmic_efficiency import spec

OPTIMIZER = optax.adamw(1e-3, weight_decay=0.1)


def get_batch_size(workload_name: str) -> int:
    return 64


def sharding_of(array: Any) -> NamedSharding:
    """Splits the first axis that the devices divide evenly. An array without one is replicated."""
    mesh = Mesh(np.array(jax.devices()), ("batch",))
    for axis, length in enumerate(array.shape):
        if length % mesh.size == 0:
            return NamedSharding(mesh, PartitionSpec(*[None] * axis, "batch"))
    return NamedSharding(mesh, PartitionSpec())


def init_optimizer_state(
    workload: Any, model_params: Any, model_state: Any, hyperparameters: Any, rng: Any
) -> spec.OptimizerState:
    # No device ever holds the whole state.
    shardings = jax.tree.map(sharding_of, jax.eval_shape(OPTIMIZER.init, model_params))
    return jax.jit(OPTIMIZER.init, out_shardings=shardings)(model_params)


def data_selection(workload: Any, input_queue: Iterator[Any], *_: Any) -> Any:
    return next(input_queue)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def step(workload: Any, state: Any, params: Any, model_state: Any, batch: Any, rng: Any) -> Any:
    def mean_loss(params: Any) -> Any:
        mode = spec.ForwardPassMode.TRAIN
        logits, new_model_state = workload.model_fn(params, batch, model_state, mode, rng, True)
        loss = workload.loss_fn(batch["targets"], logits, batch["weights"])
        return loss["summed"] / loss["n_valid_examples"], new_model_state

    grads, model_state = jax.grad(mean_loss, has_aux=True)(params)
    updates, state = OPTIMIZER.update(grads, state, params)
    new = state, optax.apply_updates(params, updates)
    return *jax.lax.with_sharding_constraint(new, jax.tree.map(sharding_of, new)), model_state


def update_params(
    workload: Any,
    current_param_container: Any,
    model_state: Any,
    batch: Any,
    optimizer_state: Any,
    global_step: int,
    rng: Any,
    **_: Any,
) -> spec.UpdateReturn:
    params = current_param_container
    if global_step == 0:
        # They arrive replicated. From here on they stay as the step returns them.
        params = jax.device_put(params, jax.tree.map(sharding_of, params))
    return step(workload, optimizer_state, params, model_state, batch, rng)
