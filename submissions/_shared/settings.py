"""An algorithm's hyperparameters, as dataclasses that validate their values."""

import dataclasses
import numbers
import sys
import typing
from collections.abc import Callable, Collection
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.rules.search_space import changes_self_tuning

from . import batches, schedules


class Rule(NamedTuple):
    """The values that a hyperparameter may take. A field gives its rule with `Annotated`."""

    expected: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value


def _is_number(value: Any) -> bool:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return real and abs(value) <= sys.float_info.max


def number(bounds: str, within: Callable[[float], bool]) -> Rule:
    return Rule(f"a number {bounds}", lambda value: _is_number(value) and within(value), float)


def whole_number(least: int) -> Rule:
    return Rule(
        f"a whole number, {least} or more",
        lambda value: _is_number(value) and value == int(value) and value >= least,
        int,
    )


def one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def optional(rule: Rule) -> Rule:
    return Rule(
        f"{rule.expected}, or null",
        lambda value: value is None or rule.accepts(value),
        lambda value: None if value is None else rule.convert(value),
    )


POSITIVE = number("above 0", lambda value: value > 0)
NOT_NEGATIVE = number("of 0 or more", lambda value: value >= 0)
BELOW_ONE = number("from 0 to below 1", lambda value: 0 <= value < 1)

Positive = Annotated[float, POSITIVE]
NotNegative = Annotated[float, NOT_NEGATIVE]
Fraction = Annotated[float, number("from 0 to 1", lambda value: 0 <= value <= 1)]
Beta = Annotated[float, BELOW_ONE]
OneMinusBeta = Annotated[float, number("above 0 and at most 1", lambda value: 0 < value <= 1)]
Switch = Annotated[bool, Rule("true or false", lambda value: isinstance(value, bool))]

# The harness passes these to the model itself, so every search space may have them.
_DROPOUT_NAMES = ("dropout_rate", "aux_dropout_rate")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The hyperparameters of the shared gradient step. An algorithm adds its own in a subclass."""

    # By workload, where the algorithm's batch size differs from the baselines'.
    batch_sizes: ClassVar[dict[str, int]] = {}

    label_smoothing: Fraction = 0.0
    # With None, the model uses the search space's dropout rate, or else the workload's default.
    dropout_rate: Annotated[float | None, optional(BELOW_ONE)] = None
    # The maximum global norm of the gradients. None means no clipping.
    grad_clip: Annotated[float | None, optional(POSITIVE)] = None

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(type(self), include_extras=True)
        for field in dataclasses.fields(self):
            for rule in getattr(hints[field.name], "__metadata__", ()):
                value = _checked(field.name, getattr(self, field.name), rule)
                object.__setattr__(self, field.name, value)

    def at(self, hyperparameters: spec.Hyperparameters) -> Self:
        """Returns the settings for one trial.

        Under self-tuning, `hyperparameters` is None and these settings are used as they are. Under
        external tuning, they are the defaults for what the search space omits. The exceptions are
        label smoothing, dropout and clipping: as in the official baselines, a tuned trial does not
        inherit them. With --hparams under self-tuning, only what that names changes.
        """
        if hyperparameters is None:
            return self
        point = read_point(hyperparameters, [field.name for field in dataclasses.fields(self)])
        if not changes_self_tuning(hyperparameters):
            point = dataclasses.asdict(Settings()) | point
        elif hasattr(hyperparameters, "dropout_rate"):
            # The harness has already given this dropout rate to the model.
            point["dropout_rate"] = None
        return dataclasses.replace(self, **point)

    def as_dict(self) -> dict[str, Any]:
        """Returns every hyperparameter by name."""
        return dataclasses.asdict(self)

    def used_values(self, hyperparameters: spec.Hyperparameters) -> dict[str, Any]:
        """Returns `as_dict()`, with the dropout rates that the harness took from the search space.

        A dropout rate of None means the workload's default.
        """
        point = {} if hyperparameters is None else hyperparameters._asdict()
        return self.as_dict() | {name: point[name] for name in _DROPOUT_NAMES if name in point}

    def get_batch_size(self, workload_name: str) -> int:
        """Returns the algorithm's batch size for a workload, summed over all devices."""
        return self.batch_sizes.get(workload_name) or batches.get_batch_size(workload_name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScheduledSettings(Settings):
    """Adds a learning rate with warm-up and cosine decay."""

    # The peak of the schedule.
    learning_rate: NotNegative
    # The length of the warm-up, as a fraction of the step hint.
    warmup_factor: Fraction

    def schedule(self, step_hint: int) -> schedules.Schedule:
        return schedules.warmup_cosine(step_hint, self.warmup_factor)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MomentumSettings(ScheduledSettings):
    """Adds momentum and weight decay."""

    one_minus_beta1: OneMinusBeta
    weight_decay: NotNegative

    @property
    def beta1(self) -> float:
        return 1 - self.one_minus_beta1


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdamSettings(MomentumSettings):
    """Adds the hyperparameters of Adam's second moment."""

    beta2: Beta
    epsilon: Positive = 1e-8

    def corrections(self, t: int) -> tuple[float, float]:
        """Returns Adam's two bias corrections, as divisors, for update `t` (counted from 1)."""
        return 1 - self.beta1**t, 1 - self.beta2**t


@dataclasses.dataclass(frozen=True, kw_only=True)
class SGDSettings(MomentumSettings):
    """Replaces the cosine decay with a linear one. See `schedules.warmup_linear`."""

    decay_steps_factor: Fraction
    end_factor: Fraction

    def schedule(self, step_hint: int) -> schedules.Schedule:
        return schedules.warmup_linear(
            step_hint, self.warmup_factor, self.decay_steps_factor, self.end_factor
        )


def read_point(hyperparameters: spec.Hyperparameters, names: Collection[str]) -> dict[str, Any]:
    """Returns a trial's hyperparameters as a dict, without the dropout rates.

    Raises InputError if one of them is not in `names`.
    """
    point = dict(hyperparameters._asdict())
    for name in _DROPOUT_NAMES:
        _checked(name, point.pop(name, None), optional(BELOW_ONE))
    for name in point:
        if name not in names:
            raise unknown_name("hyperparameter", name, sorted({*names, *_DROPOUT_NAMES}))
    return point


def _checked(name: str, value: Any, rule: Rule) -> Any:
    if not rule.accepts(value):
        raise InputError(
            f"The hyperparameter {name} is {value!r}, but must be {rule.expected}. "
            "Correct it in the flags, the search space or the submission's defaults."
        )
    return rule.convert(value)
