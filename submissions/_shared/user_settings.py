"""The part of `define_submission` that is the same in both frameworks.

`algoeff check` recognizes such a submission by its import of this file, so no bundled algorithm
may import it.
"""

import dataclasses
import types
from collections.abc import Callable, Mapping
from typing import Any, Self

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError, unknown_name

from . import schedules
from .settings import ScheduledSettings, Settings, read_point

_SCHEDULES = {"cosine": schedules.warmup_cosine, "constant": schedules.warmup_constant}
# The optional hyperparameters that the shared training step reads, with their defaults.
_BUILT_IN = {"warmup_factor": 0.05, **Settings().as_dict()}


def define_with_optimizer(
    define: Callable[..., types.SimpleNamespace],
    namespace: dict[str, Any],
    make_optimizer: Callable[[Any, Any], Any],
    defaults: Mapping[str, Any],
    schedule: str,
    *,
    optimizer_type: str,
    required_attributes: tuple[str, ...],
) -> types.SimpleNamespace:
    """Implements `define_submission`, given the `define` function of a framework.

    `make_optimizer` must return an object with the `required_attributes`. The error message names
    `optimizer_type`, but the type is not checked: wrappers, such as schedulefree's, need not be
    subclasses of it.
    """

    def make_checked(model_or_learning_rate: Any, settings: UserSettings) -> Any:
        optimizer = make_optimizer(model_or_learning_rate, settings.hyperparameters)
        if not all(hasattr(optimizer, name) for name in required_attributes):
            raise InputError(
                f"The function given to define_submission returned {optimizer!r:.100}. "
                f"Return {optimizer_type}."
            )
        return optimizer

    return define(namespace, UserSettings.of(defaults, schedule), make_checked)


@dataclasses.dataclass(frozen=True, kw_only=True)
class UserSettings(ScheduledSettings):
    """Settings with whatever hyperparameters the user's optimizer has."""

    schedule_name: str
    # Every hyperparameter: the built-in ones and the user's.
    values: dict[str, Any]

    @classmethod
    def of(cls, defaults: Mapping[str, Any], schedule: str) -> Self:
        """Returns the settings for these arguments of `define_submission`."""
        if not isinstance(schedule, str) or schedule not in _SCHEDULES:
            raise unknown_name("schedule", str(schedule), _SCHEDULES)
        if not isinstance(defaults, Mapping) or "learning_rate" not in defaults:
            raise InputError(
                f"The defaults given to define_submission are {defaults!r:.100}. "
                'Give a dict with the peak learning rate, such as {"learning_rate": 0.001}.'
            )
        values = {**_BUILT_IN, **defaults}
        fields: dict[str, Any] = {name: values[name] for name in ("learning_rate", *_BUILT_IN)}
        return cls(schedule_name=schedule, values=values, **fields)

    @property
    def hyperparameters(self) -> types.SimpleNamespace:
        return types.SimpleNamespace(**self.values)

    def as_dict(self) -> dict[str, Any]:
        return dict(self.values)

    def at(self, hyperparameters: spec.Hyperparameters) -> Self:
        """Returns the settings for one trial, with the defaults for all that its point omits."""
        if hyperparameters is None:
            return self
        values = self.values | read_point(hyperparameters, self.values)
        if not hasattr(hyperparameters, "dropout_rate"):
            return self.of(values, self.schedule_name)
        values["dropout_rate"] = hyperparameters.dropout_rate
        # The harness has already given this dropout rate to the model.
        return dataclasses.replace(self.of(values, self.schedule_name), dropout_rate=None)

    def schedule(self, step_hint: int) -> schedules.Schedule:
        return _SCHEDULES[self.schedule_name](step_hint, self.warmup_factor)
