"""Makes a submission from an optax transformation."""

import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import optax

from ._shared import functions, jax_training, jax_user
from ._shared.user_settings import ScheduleFunction, UserSettings

__all__ = ["define_submission"]


def define_submission(
    namespace: dict[str, Any],
    make_optimizer: Callable[[optax.Schedule, Any], optax.GradientTransformation],
    defaults: Mapping[str, Any],
    *,
    schedule: str | ScheduleFunction = "cosine",
) -> types.SimpleNamespace:
    """Defines a submission that trains with an optax transformation.

    Args:
      namespace: Where to add the submission's functions: `globals()` in a submission file, or `{}`
        to use only the returned object. Functions that you defined there are kept, and those that
        an earlier call added are replaced.
      make_optimizer: Called once per trial as `make_optimizer(learning_rate, hyperparameters)`.
        `learning_rate` is an optax schedule that peaks at `hyperparameters.learning_rate`, and
        `hyperparameters` has an attribute for each name in `defaults`, and also `step_hint` and
        `label_parameters`, which labels each parameter "hidden" or "other" for `optax.partition`.
        Returns the transformation.
      defaults: A value for `learning_rate` and for every other hyperparameter that
        `make_optimizer` reads. Self-tuning uses them all, and external tuning those that the search
        space omits. They may also set `warmup_factor` (default 0.05), `label_smoothing`,
        `grad_clip` and `dropout_rate`.
      schedule: "cosine" and "linear" decay the learning rate to 0 at the workload's step hint,
        "constant" holds it, and "wsd" holds it and then decays it linearly over `decay_factor`
        (default 0.2) of the step hint. All start with a linear warm-up. A function
        `schedule(step, hyperparameters)` instead returns the fraction of the peak for each step.

    Returns:
      An object with the submission's functions as attributes, which the Python API accepts in
      place of a path. It includes those that `namespace` has defined before this call.

    Raises:
      InputError: If `defaults` or `schedule` is not valid.

    Example:
      >>> import optax
      >>> def make_optimizer(learning_rate, h):
      ...     return optax.sgd(learning_rate, momentum=h.momentum)
      >>> sgd = define_submission({}, make_optimizer, {"learning_rate": 0.1, "momentum": 0.9})
      >>> sgd.get_batch_size("ogbg")
      512
    """
    return functions.define(
        namespace,
        "jax",
        UserSettings.of(defaults, schedule),
        functools.partial(jax_user.make_trainer, make_optimizer),
        jax_training.update_params,
        jax_training.prepare_for_eval,
    )
