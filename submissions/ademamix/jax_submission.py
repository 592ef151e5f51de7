"""AdEMAMix in JAX."""

import jax.numpy as jnp
import optax

from algorithmic_efficiency.submissions._shared.jax_optax import define

from .settings import SELF_TUNING, AdEMAMixSettings
from .settings import get_starting_point as get_starting_point


def ademamix(
    learning_rate: optax.Schedule, settings: AdEMAMixSettings
) -> optax.GradientTransformation:
    return optax.contrib.ademamix(
        learning_rate,
        settings.beta1,
        settings.beta2,
        # optax counts steps from 0, and these two warm-ups from 1.
        b3=lambda count: settings.beta3_at(count + 1, jnp),
        alpha=lambda count: settings.alpha_at(count + 1, jnp),
        eps=settings.epsilon,
        weight_decay=settings.weight_decay,
    )


define(globals(), SELF_TUNING, ademamix)
