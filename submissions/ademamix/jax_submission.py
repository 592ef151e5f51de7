"""AdEMAMix in JAX."""

import jax.numpy as jnp
import optax

from algorithmic_efficiency.submissions._shared.jax_optax import define

from .settings import SELF_TUNING, AdEMAMixSettings


def ademamix(rate: optax.Schedule, settings: AdEMAMixSettings) -> optax.GradientTransformation:
    return optax.contrib.ademamix(
        rate,
        settings.beta1,
        settings.beta2,
        # optax counts from 0, and the ramps from 1.
        b3=lambda count: settings.beta3_at(count + 1, jnp),
        alpha=lambda count: settings.alpha_at(count + 1, jnp),
        eps=settings.epsilon,
        weight_decay=settings.weight_decay,
    )


define(globals(), SELF_TUNING, ademamix)
