"""A whole submission from a `torch.optim.Optimizer`."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from algorithmic_efficiency.errors import InputError

from ._shared import pytorch_training
from ._shared.user_settings import UserSettings

__all__ = ["define_submission"]


def define_submission(
    namespace: dict[str, Any],
    make_optimizer: Callable[[torch.nn.Module, Any], torch.optim.Optimizer],
    defaults: Mapping[str, Any],
    *,
    schedule: str = "cosine",
) -> None:
    """Adds to a file's `globals()` each submission function that it does not define itself.

    `make_optimizer(model, hyperparameters)` is called once a trial. The rate that it gives each
    parameter group is that group's peak. `defaults` has `learning_rate` and every other name that
    it reads: the values under self-tuning, and for what a point of a search space omits.
    `schedule` is "cosine" or "constant", both after a warm-up.
    """

    def make(model: torch.nn.Module, settings: UserSettings) -> torch.optim.Optimizer:
        optimizer = make_optimizer(model, settings.hyperparameters)
        # Wrappers, such as schedulefree's, need not be subclasses of Optimizer.
        if not (hasattr(optimizer, "step") and hasattr(optimizer, "param_groups")):
            raise InputError(
                f"The function given to define_submission returned {optimizer!r:.100}. "
                "Return a torch.optim.Optimizer."
            )
        return optimizer

    pytorch_training.define(namespace, UserSettings.of(defaults, schedule), make)
