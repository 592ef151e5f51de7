"""Makes a submission from a `torch.optim.Optimizer`."""

import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from algorithmic_efficiency import spec

from ._shared import functions, pytorch_training, pytorch_user
from ._shared.user_settings import ScheduleFunction, UserSettings

__all__ = ["define_submission"]


def define_submission(
    namespace: dict[str, Any],
    make_optimizer: Callable[
        [torch.nn.Module, Any], torch.optim.Optimizer | Sequence[torch.optim.Optimizer]
    ],
    defaults: Mapping[str, Any],
    *,
    schedule: str | ScheduleFunction = "cosine",
    closure: bool = False,
    create_graph: bool = False,
) -> types.SimpleNamespace:
    """Defines a submission that trains with a PyTorch optimizer.

    Args:
      namespace: Where to add the submission's functions: `globals()` in a submission file, or `{}`
        to use only the returned object. Functions that you defined there are kept, and those that
        an earlier call added are replaced.
      make_optimizer: Called once per trial as `make_optimizer(model, hyperparameters)`, where
        `hyperparameters` has an attribute for each name in `defaults`, and also `step_hint` and
        `split_parameters(model)`, which returns the hidden matrices and the other parameters.
        Returns the optimizer, or a list of them. The learning rate of each parameter group becomes
        the peak of that group's schedule.
      defaults: A value for `learning_rate` and for every other hyperparameter that
        `make_optimizer` reads. Self-tuning uses them all, and external tuning those that the search
        space omits. They may also set `warmup_factor` (default 0.05), `label_smoothing`,
        `grad_clip` and `dropout_rate`.
      schedule: "cosine" and "linear" decay the learning rate to 0 at the workload's step hint,
        "constant" holds it, and "wsd" holds it and then decays it linearly over `decay_factor`
        (default 0.2) of the step hint. All start with a linear warm-up. A function
        `schedule(step, hyperparameters)` instead returns the fraction of the peak for each step.
      closure: Whether `step` gets a closure that recomputes the loss and the gradients. They have
        been computed once before. A `step` whose closure has no default value gets one anyway.
      create_graph: Whether the gradients keep their graph, so that they can be differentiated.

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

    def make_state(workload: spec.Workload, model: Any, _: Any, settings: UserSettings) -> Any:
        return pytorch_user.make_trainer(
            make_optimizer, workload, model, settings, closure=closure, create_graph=create_graph
        )

    return functions.define(
        namespace,
        "pytorch",
        UserSettings.of(defaults, schedule),
        make_state,
        pytorch_user.naming_options(pytorch_training.update_params),
        pytorch_training.prepare_for_eval,
    )
