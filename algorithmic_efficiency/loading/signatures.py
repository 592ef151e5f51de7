"""The functions that a submission defines, and checking that each can be called as it will be."""

import inspect
from collections.abc import Mapping
from typing import Any

from algorithmic_efficiency.errors import InputError

_STATE = ("current_param_container", "current_params_types", "model_state", "hyperparameters")
_PROGRESS = ("loss_type", "optimizer_state", "eval_results", "global_step", "rng")
PARAMETERS = {
    "get_batch_size": ("workload_name",),
    "init_optimizer_state": ("workload", "model_params", "model_state", "hyperparameters", "rng"),
    "data_selection": (
        *("workload", "input_queue", "optimizer_state", "current_param_container"),
        *("model_state", "hyperparameters", "global_step", "rng"),
    ),
    "update_params": ("workload", *_STATE, "batch", *_PROGRESS),
    "prepare_for_eval": ("workload", *_STATE, *_PROGRESS),
    "get_eval_batch_size": ("workload_name",),
    "get_pipeline_stages": ("workload_name",),
    "get_starting_point": ("steps",),
    "get_values_to_tune": ("steps",),
}
_REQUIRED = ("get_batch_size", "init_optimizer_state", "data_selection", "update_params")
# A submission that is never compared may use these names for something else.
_ONLY_FOR_COMPARE = ("get_starting_point", "get_values_to_tune")
_CALLED_BY_KEYWORD = ("update_params", "prepare_for_eval")


class SignatureError(InputError):
    """A submission lacks a function, or one of them has the wrong parameters."""


def takes_train_state(update_params: Any) -> bool:
    return callable(update_params) and "train_state" in inspect.signature(update_params).parameters


def check(functions: Mapping[str, Any], source: object) -> None:
    """Raises SignatureError unless `functions`, with None for an absent one, make a submission."""
    missing = [name for name in _REQUIRED if functions[name] is None]
    if missing:
        definitions = "".join(map(_definition, missing))
        raise SignatureError(f"{source} does not define {', '.join(missing)}. Add:{definitions}")
    for name, function in functions.items():
        if function is None or name in _ONLY_FOR_COMPARE:
            continue
        arguments = dict.fromkeys(PARAMETERS[name])
        if name == "update_params" and takes_train_state(function):
            arguments["train_state"] = None
        try:
            if name in _CALLED_BY_KEYWORD:
                inspect.signature(function).bind(**arguments)
            else:
                inspect.signature(function).bind(*arguments)
        except TypeError as error:
            raise SignatureError(
                f"{name} of {source} cannot be called ({error}). Define it as:{_definition(name)}"
            ) from None


def _definition(name: str) -> str:
    return f"\n  def {name}({', '.join(PARAMETERS[name])})"
