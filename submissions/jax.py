"""A whole submission from an optax transformation."""

from collections.abc import Callable, Mapping
from typing import Any

import optax

from algorithmic_efficiency.errors import InputError

from ._shared import jax_optax
from ._shared.user_settings import UserSettings

__all__ = ["define_submission"]


def define_submission(
    namespace: dict[str, Any],
    make_optimizer: Callable[[optax.Schedule, Any], optax.GradientTransformation],
    defaults: Mapping[str, Any],
    *,
    schedule: str = "cosine",
) -> None:
    """Adds to a file's `globals()` each submission function that it does not define itself.

    `make_optimizer(rate, hyperparameters)` is called once a trial. `rate` is an optax schedule
    that peaks at `learning_rate`. `defaults` has that name and every other that the function
    reads: the values under self-tuning, and for what a point of a search space omits.
    `schedule` is "cosine" or "constant", both after a warm-up.
    """

    def make(rate: optax.Schedule, settings: UserSettings) -> optax.GradientTransformation:
        optimizer = make_optimizer(rate, settings.hyperparameters)
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise InputError(
                f"The function given to define_submission returned {optimizer!r:.100}. "
                "Return an optax.GradientTransformation."
            )
        return optimizer

    jax_optax.define(namespace, UserSettings.of(defaults, schedule), make)
