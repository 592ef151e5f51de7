"""The part of `define_submission` that is the same in both frameworks.

`algoeff check` recognizes such a submission by its import of this file, so no bundled algorithm
may import it.
"""

import dataclasses
import difflib
import math
import numbers
import types
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError, unknown_name

from . import schedules
from .settings import Fraction, ScheduledSettings, Settings, read_point

# (global_step, hyperparameters) -> a fraction of the peak learning rate
ScheduleFunction: TypeAlias = Callable[[int, Any], float]

_SCHEDULE_NAMES = ("cosine", "constant", "linear", "wsd")
# The optional hyperparameters that the shared training step reads, with their defaults.
_BUILT_IN = {"warmup_factor": 0.05, **Settings().as_dict()}
_BUILT_IN_FOR_WSD = {"decay_factor": 0.2}
# Many optimizers divide by their learning rate, so it never falls below this fraction of the peak.
LOWEST_FRACTION = 1e-8

_LIKE_BOOLEANS = ("true", "false", "yes", "no", "on", "off", "0", "1")
_ATTENTION_MATRICES = [f"ATTENTION_{part}" for part in ("Q", "K", "V", "OUT", "QKV", "KV")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class UserSettings(ScheduledSettings):
    """Settings with whatever hyperparameters the user's optimizer has."""

    # A name or a function. Checkpoints know the field by this name.
    schedule_name: str | ScheduleFunction
    # Every hyperparameter: the built-in ones and the user's.
    values: dict[str, Any]
    decay_factor: Fraction = 0.0

    @classmethod
    def of(cls, defaults: Mapping[str, Any], schedule: str | ScheduleFunction) -> Self:
        """Returns the settings for these arguments of `define_submission`."""
        if not callable(schedule) and schedule not in _SCHEDULE_NAMES:
            raise unknown_name("schedule", str(schedule), _SCHEDULE_NAMES)
        if not isinstance(defaults, Mapping) or "learning_rate" not in defaults:
            raise InputError(
                f"The defaults given to define_submission are {defaults!r:.100}. "
                'Give a dict with the peak learning rate, such as {"learning_rate": 0.001}.'
            )
        built_in = _BUILT_IN | (_BUILT_IN_FOR_WSD if schedule == "wsd" else {})
        values = {**built_in, **defaults}
        fields: dict[str, Any] = {name: values[name] for name in ("learning_rate", *built_in)}
        return cls(schedule_name=schedule, values=values, **fields)

    def hyperparameters(self, step_hint: int, **helpers: Any) -> types.SimpleNamespace:
        """Returns the `h` of the user's functions. Their own names win over those that we add."""
        return types.SimpleNamespace(**{"step_hint": step_hint, **helpers, **self.values})

    def as_dict(self) -> dict[str, Any]:
        return dict(self.values)

    def at(self, hyperparameters: spec.Hyperparameters) -> Self:
        """Returns the settings for one trial, with the defaults for all that its point omits."""
        if hyperparameters is None:
            return self
        values = self.values | read_point(hyperparameters, self.values)
        for name, value in values.items():
            is_switch = isinstance(self.values[name], bool) and isinstance(value, str)
            if is_switch and difflib.get_close_matches(value.lower(), _LIKE_BOOLEANS):
                raise InputError(
                    f"The hyperparameter {name} is the text {value!r}, which Python takes for "
                    "true. Write true or false, without quotes."
                )
        if not hasattr(hyperparameters, "dropout_rate"):
            return self.of(values, self.schedule_name)
        values["dropout_rate"] = hyperparameters.dropout_rate
        # The harness has already given this dropout rate to the model.
        return dataclasses.replace(self.of(values, self.schedule_name), dropout_rate=None)

    def schedule(self, step_hint: int) -> schedules.Schedule:
        """Returns the schedule. One that calls the user's function cannot be traced by JAX."""
        match self.schedule_name:
            case "cosine":
                return schedules.warmup_cosine(step_hint, self.warmup_factor)
            case "constant":
                return schedules.warmup_constant(step_hint, self.warmup_factor)
            case "linear":
                return schedules.warmup_linear(step_hint, self.warmup_factor, 1.0, 0.0)
            case "wsd":
                return schedules.warmup_stable_decay(
                    step_hint, self.warmup_factor, self.decay_factor
                )
        assert callable(self.schedule_name)
        return _checked_schedule(self.schedule_name, self.hyperparameters(step_hint))


def _checked_schedule(function: ScheduleFunction, h: Any) -> schedules.Schedule:
    def schedule(step: Any, xp: Any = None) -> float:
        value: Any = function(step, h)
        fraction = value.item() if getattr(value, "shape", None) == () else value
        if not (isinstance(fraction, numbers.Real) and 0 <= float(fraction) < math.inf):
            raise InputError(
                f"The schedule given to define_submission returned {value!r:.100} at step {step}. "
                "Return the fraction of the peak learning rate, a number of 0 or more."
            )
        return float(fraction)

    return schedule


def check_returned(optimizer: Any, expected: str, attributes: tuple[str, ...]) -> None:
    """Raises InputError unless the user's function returned an object with these attributes.

    The type is not checked: wrappers, such as schedulefree's, need not be subclasses of it.
    """
    if not all(hasattr(optimizer, name) for name in attributes):
        raise InputError(
            f"The function given to define_submission returned {optimizer!r:.100}. "
            f"Return {expected}."
        )


def is_hidden_matrix(name: str, kind: spec.ParameterType, axes: int, is_output: bool) -> bool:
    """Returns whether a parameter is the matrix of a dense or attention layer inside the model.

    Some models embed their inputs with a dense layer, which only its name gives away. Flax gives an
    attention layer's matrices a third axis, for the heads.
    """
    # The dense layers inside the Conformer's convolution block are typed as convolutions.
    is_dense = kind.name in ("WEIGHT", "CONV_WEIGHT") and axes == 2
    is_matrix = is_dense or (kind.name in _ATTENTION_MATRICES and axes >= 2)
    return is_matrix and not is_output and "embed" not in name.lower()
