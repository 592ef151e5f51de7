"""Defines a submission's functions, in the same way for both frameworks.

The `define` functions of pytorch_training, jax_training and jax_optax only say how to make their
framework's optimizer state, and then call `define` here.
"""

import math
import numbers
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError

from .settings import Settings

S = TypeVar("S", bound=Settings)

# Averaged weights get batch-norm statistics of their own from a forward pass every this many steps.
BATCH_NORM_PERIOD_STEPS = 3

_FUNCTION_NAMES = (
    "get_batch_size",
    "init_optimizer_state",
    "data_selection",
    "update_params",
    "prepare_for_eval",
    "get_eval_batch_size",
    "get_pipeline_stages",
    "get_starting_point",
    "get_values_to_tune",
)
# Under this key, a namespace lists the functions that `complete` put there.
_ADDED = "__added_submission_functions__"


def define(
    namespace: dict[str, Any],
    framework: str,
    self_tuning: S,
    make_state: Callable[[spec.Workload, Any, Any, S], spec.OptimizerState],
    *functions: Callable[..., Any],
) -> types.SimpleNamespace:
    """Adds a submission's functions to `namespace`, and returns them.

    Args:
      namespace: Usually a module's `globals()`. Functions that it defines itself are kept.
      framework: "pytorch" or "jax".
      self_tuning: The settings under self-tuning, and the defaults under external tuning.
      make_state: Returns the optimizer state, given the workload, the parameters, the model state
        and the trial's settings.
      *functions: `update_params`, and any other submission function that replaces the default.
    """

    def values_at(hyperparameters: spec.Hyperparameters) -> dict[str, Any]:
        return self_tuning.at(hyperparameters).used_values(hyperparameters)

    def init_optimizer_state(
        workload: spec.Workload,
        model_params: spec.ParameterContainer,
        model_state: spec.ModelAuxiliaryState,
        hyperparameters: spec.Hyperparameters,
        rng: spec.RandomState,
    ) -> spec.OptimizerState:
        _check_framework(framework, model_params)
        settings = self_tuning.at(hyperparameters)
        used = settings.used_values(hyperparameters)
        workload.record_hyperparameters({name: _json_scalar(used[name]) for name in used})
        return make_state(workload, model_params, model_state, settings)

    # With this, a sweep learns the defaults and tries its points without making a model.
    vars(init_optimizer_state)["values_at"] = values_at
    return complete(namespace, self_tuning, init_optimizer_state, *functions)


def complete(
    namespace: dict[str, Any], settings: Settings, *functions: Callable[..., Any]
) -> types.SimpleNamespace:
    """Adds `functions` and the default ones to `namespace`, and returns its submission functions.

    A function that the user put there is kept. One that an earlier call added is replaced, so that
    a notebook's cell can be edited and run again.
    """
    for name, function in namespace.get(_ADDED, {}).items():
        if namespace.get(name) is function:
            del namespace[name]
    defaults = (settings.get_batch_size, data_selection, prepare_for_eval)
    offered = {function.__name__: function for function in (*defaults, *functions)}
    added = {name: function for name, function in offered.items() if name not in namespace}
    namespace.update(added)
    namespace[_ADDED] = added
    return types.SimpleNamespace(
        **{name: namespace[name] for name in _FUNCTION_NAMES if name in namespace}
    )


def _check_framework(expected: str, model_params: spec.ParameterContainer) -> None:
    actual = "pytorch" if hasattr(model_params, "named_parameters") else "jax"
    if actual != expected:
        raise InputError(
            f"This submission is written for {expected}, but --framework is {actual}. "
            f"Pass --framework={expected}, or name another file."
        )


def _json_scalar(value: Any) -> Any:
    """Returns the value as a JSON scalar. Anything else, such as a tuple or a class, is text."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    return getattr(value, "__name__", None) or str(value)


def data_selection(
    workload: spec.Workload,
    input_queue: Iterator[dict[str, Any]],
    optimizer_state: spec.OptimizerState,
    current_param_container: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    global_step: int,
    rng: spec.RandomState,
) -> dict[str, Any]:
    """Returns the next batch of the input queue."""
    return next(input_queue)


def prepare_for_eval(
    workload: spec.Workload,
    current_param_container: spec.ParameterContainer,
    current_params_types: spec.ParameterTypeTree,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    loss_type: spec.LossType,
    optimizer_state: spec.OptimizerState,
    eval_results: list[tuple[int, dict[str, Any]]],
    global_step: int,
    rng: spec.RandomState,
) -> spec.UpdateReturn:
    """Returns its inputs unchanged, so the training weights are evaluated."""
    return optimizer_state, current_param_container, model_state
