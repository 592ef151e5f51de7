"""NAdamW in JAX. `optax.nadamw` differs: it uses the next step's bias correction for momentum."""

import jax
import jax.numpy as jnp

from algorithmic_efficiency.submissions._shared.jax_training import (
    Optimizer,
    Tree,
    define,
    zeros_like,
)
from algorithmic_efficiency.submissions._shared.schedules import Schedule
from algorithmic_efficiency.submissions._shared.settings import AdamSettings

from .settings import SELF_TUNING


def nadamw(settings: AdamSettings, schedule: Schedule) -> Optimizer:
    beta1, beta2 = settings.beta1, settings.beta2

    def init(params: Tree) -> Tree:
        return {"m": zeros_like(params), "v": zeros_like(params)}

    def scalars(global_step: int) -> tuple[float, float, float]:
        rate = settings.learning_rate * schedule(global_step)
        return rate, *settings.corrections(global_step + 1)

    def update(params: Tree, grads: Tree, state: Tree, scalars: Tree) -> tuple[Tree, Tree]:
        rate, correction1, correction2 = scalars

        def update_leaf(param: jax.Array, grad: jax.Array, m: jax.Array, v: jax.Array) -> jax.Array:
            lookahead = (beta1 * m + (1 - beta1) * grad) / correction1
            direction = lookahead / (jnp.sqrt(v / correction2) + settings.epsilon)
            return param - rate * (direction + settings.weight_decay * param)

        m = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * g, state["m"], grads)
        v = jax.tree.map(lambda v, g: beta2 * v + (1 - beta2) * g * g, state["v"], grads)
        return jax.tree.map(update_leaf, params, grads, m, v), {"m": m, "v": v}

    return Optimizer(init, update, scalars)


define(globals(), SELF_TUNING, nadamw)
