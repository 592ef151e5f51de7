"""Nesterov momentum in JAX."""

import optax

from algorithmic_efficiency.submissions._shared.jax_optax import define
from algorithmic_efficiency.submissions._shared.settings import SGDSettings

from .settings import SELF_TUNING


def nesterov(learning_rate: optax.Schedule, settings: SGDSettings) -> optax.GradientTransformation:
    sgd = optax.sgd(learning_rate, settings.beta1, nesterov=True)
    return optax.chain(optax.add_decayed_weights(settings.weight_decay), sgd)


define(globals(), SELF_TUNING, nesterov)
