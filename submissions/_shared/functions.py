"""The submission functions that are the same for most algorithms, in either framework."""

from collections.abc import Callable, Iterator
from typing import Any

from algorithmic_efficiency import spec

from .settings import Settings


def complete(namespace: dict[str, Any], settings: Settings, *functions: Callable[..., Any]) -> None:
    """Gives a module those of `functions`, and then of the usual ones, that it does not define."""
    for function in (*functions, settings.get_batch_size, data_selection, prepare_for_eval):
        namespace.setdefault(function.__name__, function)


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
    return optimizer_state, current_param_container, model_state
