"""Makes a submission from a `torch.optim.Optimizer`."""

import types
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ._shared import pytorch_training, user_settings

__all__ = ["define_submission"]


def define_submission(
    namespace: dict[str, Any],
    make_optimizer: Callable[[torch.nn.Module, Any], torch.optim.Optimizer],
    defaults: Mapping[str, Any],
    *,
    schedule: str = "cosine",
) -> types.SimpleNamespace:
    """Defines a submission that trains with a PyTorch optimizer.

    Args:
      namespace: Where to add the submission's functions: `globals()` in a submission file, or `{}`
        to use only the returned object. Functions that you defined there are kept, and those that
        an earlier call added are replaced.
      make_optimizer: Called once per trial as `make_optimizer(model, hyperparameters)`, where
        `hyperparameters` has an attribute for each name in `defaults`. Returns the optimizer. The
        learning rate of each parameter group becomes the peak of that group's schedule.
      defaults: A value for `learning_rate` and for every other hyperparameter that
        `make_optimizer` reads. Self-tuning uses them all, and external tuning those that the search
        space omits. They may also set `warmup_factor` (default 0.05), `label_smoothing`,
        `grad_clip` and `dropout_rate`.
      schedule: "cosine" decays the learning rate to 0 at the workload's step hint, and "constant"
        holds it. Both start with a linear warm-up.

    Returns:
      An object with the submission's functions as attributes, which the Python API accepts in
      place of a path. It includes those that `namespace` has defined before this call.

    Raises:
      InputError: If `defaults` or `schedule` is not valid.

    Example:
      >>> import torch
      >>> def make_optimizer(model, h):
      ...     return torch.optim.SGD(model.parameters(), h.learning_rate, momentum=h.momentum)
      >>> sgd = define_submission({}, make_optimizer, {"learning_rate": 0.1, "momentum": 0.9})
      >>> sgd.get_batch_size("ogbg")
      512
    """
    return user_settings.define_with_optimizer(
        pytorch_training.define,
        namespace,
        make_optimizer,
        defaults,
        schedule,
        optimizer_type="a torch.optim.Optimizer",
        required_attributes=("step", "param_groups"),
    )
