"""An optimizer's constructor as a set of hyperparameters, for one that is named as MODULE:NAME."""

import dataclasses
import functools
import inspect
import math
import numbers
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Self

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError

from .settings import Settings, read_point
from .user_settings import ScheduleFunction, UserSettings

# For a constructor that has no default rate. It is that of PyTorch's Adam.
DEFAULT_LEARNING_RATE = 0.001

_RATE_NAMES = ("lr", "learning_rate", "max_lr", "max_learning_rate")
_LENGTH = re.compile(r"(num|n|total|max)_(train_|training_)?(steps|iterations|iters)")
# These stand among the hyperparameters for what is no plain value.
_OWN_DEFAULT, _REQUIRED, _STEP_HINT = "default", "required", "step_hint"
_SCHEDULE = {"schedule": "cosine", "warmup_factor": 0.05, "decay_factor": 0.2}


@dataclasses.dataclass(frozen=True, kw_only=True)
class NamedSettings(UserSettings):
    """Settings whose schedule is a hyperparameter, and in which `beta1` means `betas[0]`."""

    @classmethod
    def of(cls, defaults: Mapping[str, Any], schedule: str | ScheduleFunction = "") -> Self:
        return super().of(defaults, str(defaults["schedule"]))

    def at(self, hyperparameters: spec.Hyperparameters) -> Self:
        if hyperparameters is None:
            return self
        settings = super().at(hyperparameters)
        point, values = read_point(hyperparameters, self.values), dict(settings.values)
        for alias, name, index in _aliases(self.values):
            if index is None:
                if len({repr(point[given]) for given in (alias, name) if given in point}) > 1:
                    raise InputError(f"{alias} is another name for {name}. Give only one of them.")
                values[alias] = values[name] = point.get(alias, values[name])
                continue
            if alias in point and name in point:
                raise InputError(f"{alias} is a part of {name}. Give only one of them.")
            whole, length = values[name], len(self.values[name])
            if not isinstance(whole, list | tuple) or len(whole) != length:
                raise InputError(
                    f"The hyperparameter {name} is {whole!r}, but must be a list of {length} "
                    f"numbers. Correct it, or give {alias} and the others one by one."
                )
            values[alias] = point.get(alias, whole[index])
            values[name] = (*whole[:index], values[alias], *whole[index + 1 :])
        return dataclasses.replace(settings, values=values)


def _aliases(values: Mapping[str, Any]) -> Iterator[tuple[str, str, int | None]]:
    """Yields each of `beta1`, `beta2`, ... with the argument that it means, and its place there."""
    if isinstance(betas := values.get("betas"), tuple):
        yield from ((f"beta{index + 1}", "betas", index) for index in range(len(betas)))
    else:
        yield from ((f"beta{n}", f"b{n}", None) for n in (1, 2, 3) if f"b{n}" in values)


class Constructor:
    """A class or a function that makes an optimizer.

    Args:
      function: The class or function.
      label: What messages call it.
      import_object: Returns the object that a text of the form MODULE:NAME names.
      supplied: The arguments that the caller of `make` gives, and that are no hyperparameters.
      options: More hyperparameters with their defaults, which the constructor does not get.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        label: str,
        import_object: Callable[[str], Any],
        supplied: Collection[str] = (),
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._function, self.label, self._import_object = function, label, import_object
        own = {p.name: p for p in parameters(function, label)}
        inherited = {p.name: p for p in _inherited(function) if p.name not in own}
        named = {
            name: one
            for name, one in (own | inherited).items()
            if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY) and name not in supplied
        }
        self.rate = next((named.pop(name) for name in _RATE_NAMES if name in named), None)
        self.takes_any_keyword = any(one.kind is one.VAR_KEYWORD for one in own.values())
        rate = None if self.rate is None else self.rate.default
        self.defaults: dict[str, Any] = {
            "learning_rate": rate if isinstance(rate, numbers.Real) else DEFAULT_LEARNING_RATE,
            **_SCHEDULE,
            **_schedule_for(without_arguments(function)),
            **Settings().as_dict(),
            **(options or {}),
        }
        # The constructor's name for each of its hyperparameters.
        self._arguments: dict[str, str] = {}
        taken = {*self.defaults, "aux_dropout_rate"}
        plain = {n: _OWN_DEFAULT if n in inherited else _default_of(p) for n, p in named.items()}
        taken |= {alias for alias, _, _ in _aliases(plain)}
        for name, default in plain.items():
            if not name.startswith("_"):
                ours = f"optimizer_{name}" if name in taken else name
                self._arguments[ours], self.defaults[ours] = name, default
        for alias, name, index in _aliases(plain):
            self.defaults[alias] = plain[name] if index is None else plain[name][index]

    def keywords(self, settings: UserSettings, step_hint: int) -> dict[str, Any]:
        """Returns the arguments that a trial changes. The others are left to the constructor."""
        keywords = {}
        for ours, name in self._arguments.items():
            value, default = settings.values[ours], self.defaults[ours]
            if value == default == _REQUIRED:
                raise InputError(
                    f"{self.label} has no default for its argument {name}. Give the "
                    f"hyperparameter {ours} a value, as in --hparams={ours}=VALUE. For a class or "
                    "a function, that is MODULE:NAME."
                )
            if value == default == _STEP_HINT:
                keywords[name] = step_hint
            elif value != default:
                is_text = isinstance(value, str)
                keywords[name] = self._import_object(value) if is_text else _like(default, value)
        return keywords

    def make(self, *arguments: Any, **keywords: Any) -> Any:
        """Calls the constructor, whose refusal of a value is a mistake in the input."""
        try:
            return self._function(*arguments, **keywords)
        except ValueError as error:
            raise InputError(
                f"{self.label} refuses its arguments: {str(error).rstrip('.')}. Correct its "
                "hyperparameters, or call it yourself with define_submission."
            ) from error


def parameters(function: Any, label: str) -> list[inspect.Parameter]:
    """Returns the parameters of a class or a function, and raises InputError for anything else."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise InputError(
            f"{label} is {function!r:.100}. Name an optimizer's class, or a function that returns "
            "an optimizer."
        ) from None


def without_arguments(function: Any) -> Any:
    """Returns the class or function itself, if it was given as a `functools.partial`."""
    return function.func if isinstance(function, functools.partial) else function


def _inherited(function: Any) -> Iterator[inspect.Parameter]:
    """Yields the optional arguments that a class hands on to another optimizer, as `**kwargs`."""
    classes = [one for one in getattr(function, "__mro__", ())[:-1] if "__init__" in vars(one)]
    for depth, one in enumerate(classes):
        own = inspect.signature(one.__init__).parameters
        if depth and own.keys() & _RATE_NAMES:
            yield from (each for each in own.values() if each.default is not each.empty)
        if not any(each.kind is each.VAR_KEYWORD for each in own.values()):
            return


def _schedule_for(function: Any) -> dict[str, Any]:
    """Returns the defaults of an optimizer that is not meant for a warm-up and a decay."""
    names = [getattr(one, "__name__", "") for one in getattr(function, "__mro__", [function])]
    words = " ".join(names).lower().replace("_", "")
    if "rprop" in words.split():
        # Its rate is only the size of its first step.
        return {"schedule": "constant", "warmup_factor": 0.0}
    return {"schedule": "constant"} if "schedulefree" in words else {}


def _default_of(parameter: inspect.Parameter) -> Any:
    if parameter.default is parameter.empty:
        return _STEP_HINT if _LENGTH.fullmatch(parameter.name) else _REQUIRED
    return parameter.default if _is_plain(parameter.default) else _OWN_DEFAULT


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _like(default: Any, value: Any) -> Any:
    """Returns a value from JSON in the type of its default: a list as a tuple, and 1 as 1.0."""
    if isinstance(value, list | tuple):
        is_alike = isinstance(default, list | tuple) and len(default) == len(value)
        members = map(_like, default if is_alike else [None] * len(value), value)
        return list(members) if isinstance(default, list) else tuple(members)
    if type(default) is float and type(value) is int:
        return float(value)
    if type(default) is int and type(value) is float and math.isfinite(value) and value % 1 == 0:
        return int(value)
    return value
