"""Adafactor in JAX."""

import jax.numpy as jnp

from algorithmic_efficiency.submissions._shared.jax_tensors import tensor_by_tensor
from algorithmic_efficiency.submissions._shared.jax_training import Optimizer, define
from algorithmic_efficiency.submissions._shared.schedules import Schedule
from algorithmic_efficiency.submissions._shared.settings import MomentumSettings

from . import rule
from .settings import SELF_TUNING


def adafactor(settings: MomentumSettings, schedule: Schedule) -> Optimizer:
    return tensor_by_tensor(
        lambda arranged: rule.new_state(arranged.shape, jnp.zeros),
        lambda _, param, grad, state, scalars: rule.step(settings, param, grad, state, *scalars),
        lambda step: (settings.learning_rate * schedule(step), rule.newest_weight(step + 1)),
    )


define(globals(), SELF_TUNING, adafactor)
