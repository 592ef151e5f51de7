"""LAMB in JAX."""

import optax

from algorithmic_efficiency.submissions._shared.jax_optax import define
from algorithmic_efficiency.submissions._shared.settings import AdamSettings

from .settings import SELF_TUNING


def lamb(learning_rate: optax.Schedule, settings: AdamSettings) -> optax.GradientTransformation:
    return optax.lamb(
        learning_rate,
        settings.beta1,
        settings.beta2,
        settings.epsilon,
        weight_decay=settings.weight_decay,
    )


define(globals(), SELF_TUNING, lamb)
