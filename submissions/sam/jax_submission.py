"""SAM in JAX. Both gradients are computed on the whole batch, across all devices."""

import jax
import jax.numpy as jnp

from algorithmic_efficiency.submissions._shared.jax_optax import as_optimizer, rate
from algorithmic_efficiency.submissions._shared.jax_training import Optimizer, Tree, define
from algorithmic_efficiency.submissions._shared.schedules import Schedule
from algorithmic_efficiency.submissions.adamw.jax_submission import adamw

from .settings import SELF_TUNING, SAMSettings


def sam(settings: SAMSettings, schedule: Schedule) -> Optimizer:
    def perturb(params: Tree, grads: Tree, norm: jax.Array) -> Tree:
        scale = jnp.where(norm > 0, settings.rho / norm, 0)
        return jax.tree.map(lambda param, grad: param + scale * grad, params, grads)

    return as_optimizer(adamw(rate(settings, schedule), settings))._replace(second_point=perturb)


define(globals(), SELF_TUNING, sam)
