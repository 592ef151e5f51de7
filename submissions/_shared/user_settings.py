"""The settings of a submission that `define_submission` makes from a user's optimizer."""

import dataclasses
import types
from collections.abc import Mapping
from typing import Any, Self

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError, unknown_name

from . import schedules
from .settings import ScheduledSettings, read_point

_SCHEDULES = {"cosine": schedules.warmup_cosine, "constant": schedules.warmup_constant}
# What we read ourselves, besides the rate, and the value if the defaults have none.
_OURS = {"warmup_factor": 0.05, "label_smoothing": 0.0, "dropout_rate": None, "grad_clip": None}


@dataclasses.dataclass(frozen=True, kw_only=True)
class UserSettings(ScheduledSettings):
    schedule_name: str
    # Ours and the user's own.
    values: dict[str, Any]

    @classmethod
    def of(cls, defaults: Mapping[str, Any], schedule: str) -> Self:
        if not isinstance(schedule, str) or schedule not in _SCHEDULES:
            raise unknown_name("schedule", str(schedule), _SCHEDULES)
        if not isinstance(defaults, Mapping) or "learning_rate" not in defaults:
            raise InputError(
                f"The defaults given to define_submission are {defaults!r:.100}. "
                'Give a dict that has the peak rate, such as {"learning_rate": 0.001}.'
            )
        values = {**_OURS, **defaults}
        ours: dict[str, Any] = {name: values[name] for name in ("learning_rate", *_OURS)}
        return cls(schedule_name=schedule, values=values, **ours)

    @property
    def hyperparameters(self) -> types.SimpleNamespace:
        return types.SimpleNamespace(**self.values)

    def at(self, hyperparameters: spec.Hyperparameters) -> Self:
        """Whatever the point omits comes from the defaults."""
        if hyperparameters is None:
            return self
        values = self.values | read_point(hyperparameters, self.values)
        if not hasattr(hyperparameters, "dropout_rate"):
            return self.of(values, self.schedule_name)
        values["dropout_rate"] = hyperparameters.dropout_rate
        # The harness has built this rate into the model.
        return dataclasses.replace(self.of(values, self.schedule_name), dropout_rate=None)

    def schedule(self, step_hint: int) -> schedules.Schedule:
        return _SCHEDULES[self.schedule_name](step_hint, self.warmup_factor)
