"""Options as dataclass fields, each with its default, its help text and its valid values.

The command line makes its flags from these fields, and the Python API takes them as keywords. So
both accept the same values, and refuse the same mistakes with the same message.
"""

import csv
import dataclasses
import json
import math
import numbers
import os
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from algorithmic_efficiency.errors import InputError, unknown_name

REQUIRED: Any = dataclasses.MISSING


@dataclasses.dataclass(frozen=True)
class Option:
    """What a field says about itself."""

    name: str
    # str, int, float, bool, or tuple for a list of strings.
    kind: type
    default: Any
    help: str
    # The heading under which `--help` lists it.
    section: str
    choices: Sequence[str]
    minimum: int | None
    maximum: int | None
    accepts_none: bool
    # Whether a list or a dict may be given in place of the path of a JSON file.
    accepts_json: bool
    # For a list whose items may hold commas: each time that the flag is given adds one item.
    repeats: bool

    @property
    def is_required(self) -> bool:
        return self.default is REQUIRED

    def checked(self, value: Any) -> Any:
        """Returns `value` as this option's type, and raises InputError if it is not valid."""
        if value is None and self.accepts_none:
            return None
        if self.accepts_json and isinstance(value, list | tuple | dict):
            return self._as_json(value)
        if self.kind is tuple:
            return self._as_list(value)
        if self.kind is str:
            return self._as_text(value)
        if self.kind is bool:
            if value not in (True, False):
                raise self._refusal(value, "Give True or False")
            return bool(value)
        return self._as_number(value)

    def _as_json(self, value: Any) -> Any:
        try:
            # `tolist` turns NumPy's numbers and arrays into Python's.
            return json.loads(json.dumps(value, default=lambda other: other.tolist()))
        except (AttributeError, TypeError, ValueError):
            raise self._refusal(value, "Use only numbers, strings, lists and dicts") from None

    def _as_list(self, value: Any) -> tuple[str, ...]:
        if isinstance(value, str) and self.repeats:
            value = [value]
        elif isinstance(value, str):
            value = [item.strip() for row in csv.reader(value.splitlines()) for item in row]
        elif isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        elif not isinstance(value, Iterable):
            value = [value]
        return tuple(self._as_text(item) for item in value if item != "")

    def _as_text(self, value: Any) -> str:
        if isinstance(value, os.PathLike) or (self.choices and isinstance(value, int)):
            value = str(value)
        if not isinstance(value, str):
            raise self._refusal(value, "Give a string")
        if self.choices and value not in self.choices:
            raise unknown_name(f"value of --{self.name}", value, self.choices)
        return value

    def _as_number(self, value: Any) -> int | float:
        if self.kind is float:
            if isinstance(value, bool) or not isinstance(value, numbers.Real):
                raise self._refusal(value, "Give a number")
            if not math.isfinite(value):
                raise self._refusal(value, "Give a number that is finite")
            return float(value)
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise self._refusal(value, "Give a whole number")
        number = int(value)
        if self.minimum is not None and number < self.minimum:
            raise self._refusal(number, f"Give at least {self.minimum}")
        if self.maximum is not None and number > self.maximum:
            raise self._refusal(number, f"Give at most {self.maximum}")
        return number

    def _refusal(self, value: Any, remedy: str) -> InputError:
        return InputError(f"--{self.name} is {value!r:.100}. {remedy}.")


def option(
    default: Any,
    help: str,
    *,
    section: str = "Options",
    choices: Iterable[str] = (),
    minimum: int | None = None,
    maximum: int | None = None,
    repeats: bool = False,
) -> Any:
    """Declares a field of a `Config`. With `REQUIRED` as its default, it must be given."""
    details = {
        "help": help,
        "section": "Required" if default is REQUIRED else section,
        "choices": tuple(choices),
        "minimum": minimum,
        "maximum": maximum,
        "repeats": repeats,
    }
    return dataclasses.field(default=default, metadata=details)


_options_by_class: dict[type, dict[str, Option]] = {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The options of one command. A subclass's docstring is that command's `--help`."""

    # The words after `algoeff`.
    command: ClassVar[str]

    @classmethod
    def options(cls) -> dict[str, Option]:
        """Returns the options by name, in the order in which they are declared."""
        if cls not in _options_by_class:
            _options_by_class[cls] = {f.name: _option_of(f) for f in dataclasses.fields(cls)}
        return _options_by_class[cls]

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Returns the config, and raises InputError for an unknown or a missing option."""
        options = cls.options()
        for name in keywords:
            if name not in options:
                raise unknown_name(f"option of {cls.command}", name, options)
        required = [name for name, option in options.items() if option.is_required]
        cls.require({name: keywords.get(name) for name in required})
        return cls(**keywords)

    @classmethod
    def require(cls, values: Mapping[str, Any]) -> None:
        """Raises InputError that names all of these options that are None or empty."""
        missing = [
            f"--{name}"
            for name, value in values.items()
            if value is None or (isinstance(value, str | tuple) and not value)
        ]
        if missing:
            raise InputError(f"Missing {', '.join(missing)}. See `algoeff {cls.command} --help`.")

    def __post_init__(self) -> None:
        """Converts and validates each field. A subclass adds the rules that span several."""
        options = self.options()
        for name, option in options.items():
            object.__setattr__(self, name, option.checked(getattr(self, name)))
        self.require({n: getattr(self, n) for n, option in options.items() if option.is_required})

    def as_flags(self) -> list[str]:
        """Returns the command-line flags that would give this config."""
        flags = []
        for name, value in vars(self).items():
            if isinstance(value, bool):
                flags.append(f"--{name}" if value else f"--no{name}")
            elif self.options()[name].repeats:
                flags += [f"--{name}={item}" for item in value]
            elif value is not None:
                flags.append(f"--{name}={','.join(value) if isinstance(value, tuple) else value}")
        return flags


def _option_of(field: dataclasses.Field[Any]) -> Option:
    is_union = isinstance(field.type, types.UnionType)
    members = typing.get_args(field.type) if is_union else (field.type,)
    kinds = [typing.get_origin(member) or member for member in members]
    return Option(
        name=field.name,
        kind=typing.cast(type, kinds[0]),
        default=field.default,
        accepts_none=type(None) in kinds,
        accepts_json=dict in kinds,
        **field.metadata,
    )
