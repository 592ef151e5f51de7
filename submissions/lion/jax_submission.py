"""Lion in JAX."""

import optax

from algorithmic_efficiency.submissions._shared.jax_optax import define

from .settings import SELF_TUNING, LionSettings


def lion(learning_rate: optax.Schedule, settings: LionSettings) -> optax.GradientTransformation:
    return optax.lion(
        learning_rate, settings.beta1, settings.beta2, weight_decay=settings.weight_decay
    )


define(globals(), SELF_TUNING, lion)
