"""NAdamW in JAX. `optax.nadamw` is another algorithm: it corrects the momentum a step ahead."""

import jax
import jax.numpy as jnp

from algorithmic_efficiency import spec
from algorithmic_efficiency.submissions._shared.batches import data_selection, get_batch_size
from algorithmic_efficiency.submissions._shared.evaluation import prepare_for_eval
from algorithmic_efficiency.submissions._shared.jax_training import (
    Optimizer,
    Trainer,
    Tree,
    update_params,
    zeros_like,
)
from algorithmic_efficiency.submissions._shared.schedules import Schedule, warmup_cosine

from .settings import SELF_TUNING, NAdamWSettings

__all__ = [
    "data_selection",
    "get_batch_size",
    "init_optimizer_state",
    "prepare_for_eval",
    "update_params",
]


def nadamw(settings: NAdamWSettings, schedule: Schedule) -> Optimizer:
    beta1, beta2 = 1 - settings.one_minus_beta1, settings.beta2

    def init(params: Tree) -> Tree:
        return {"m": zeros_like(params), "v": zeros_like(params)}

    def scalars(global_step: int) -> tuple[float, float, float]:
        t = global_step + 1
        return settings.learning_rate * schedule(global_step), 1 - beta1**t, 1 - beta2**t

    def update(params: Tree, grads: Tree, state: Tree, scalars: Tree) -> tuple[Tree, Tree]:
        rate, correction1, correction2 = scalars

        def move(param: jax.Array, grad: jax.Array, m: jax.Array, v: jax.Array) -> jax.Array:
            ahead = (beta1 * m + (1 - beta1) * grad) / correction1
            direction = ahead / (jnp.sqrt(v / correction2) + settings.epsilon)
            return param - rate * (direction + settings.weight_decay * param)

        m = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * g, state["m"], grads)
        v = jax.tree.map(lambda v, g: beta2 * v + (1 - beta2) * g * g, state["v"], grads)
        return jax.tree.map(move, params, grads, m, v), {"m": m, "v": v}

    return Optimizer(init, update, scalars)


def init_optimizer_state(
    workload: spec.Workload,
    model_params: Tree,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    rng: spec.RandomState,
) -> Trainer:
    settings = SELF_TUNING.at(hyperparameters)
    schedule = warmup_cosine(workload.step_hint, settings.warmup_factor)
    return Trainer(workload, model_params, settings, nadamw(settings, schedule))
