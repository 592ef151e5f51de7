"""The axes of a sweep, as --grid gives them."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

from algorithmic_efficiency.config import values
from algorithmic_efficiency.errors import InputError

MAX_VALUES = 1000
# For a name that both the model and the submission have.
OF_MODEL, OF_SUBMISSION = "model/", "hyperparameters/"
# Few enough that a wider range with the same spacing has the very same points.
_DIGITS = 6
_FORMS = "Write NAME=A,B,C or NAME=LOW:HIGH:COUNT, as in learning_rate=1e-4:1e-2:5."


@dataclasses.dataclass(frozen=True)
class Axis:
    name: str
    values: tuple[Any, ...]
    # The one submission that it is for, as it was typed. None for all.
    submission: str | None = None
    # Whether it was given as LOW:HIGH:COUNT.
    is_range: bool = False

    def in_whole_numbers(self) -> "Axis":
        """Returns the axis for something that is counted. A range is rounded, a list is not."""
        whole = (
            round(value) if values.is_number(value) and (self.is_range or value % 1 == 0) else value
            for value in self.values
        )
        return dataclasses.replace(self, values=_distinct(whole))


def plain_name(name: str) -> str:
    """Returns an axis's name without the prefix that says whose it is."""
    return name.removeprefix(OF_MODEL if name.startswith(OF_MODEL) else OF_SUBMISSION)


def parse(text: str, flag: str = "--grid") -> Axis:
    """Reads `[SUBMISSION:]NAME=VALUES`."""
    left, _, right = (part.strip() for part in text.partition("="))
    submission, _, name = (part.strip() for part in left.rpartition(":"))
    items = values.split(right, flag)
    if not items:
        raise InputError(f"{flag} has {text!r:.100}. {_FORMS}")
    values.check_name(plain_name(name), flag)
    where = f"{name} in {flag}"
    for item in items:
        if "=" in item and item[0] not in "\"'[({":
            raise InputError(f"{where} has the value {item!r:.100}. Give each axis its own {flag}.")
    if is_range := len(items) == 1 and ":" in right and right[0] in "0123456789.+-:":
        found = _range(right, where)
    else:
        found = [values.parse(item, where) for item in items]
    if len(found) > MAX_VALUES:
        raise InputError(f"{where} has {len(found):,} values, over the limit of {MAX_VALUES:,}.")
    if all(map(values.is_number, found)):
        found.sort()
    return Axis(name, _distinct(found), submission or None, is_range)


def as_texts(axes: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns the flags for a dict from each name to its values, or to a text as in the flag."""
    texts = []
    for name, given in axes.items():
        if not isinstance(given, str):
            items = given if isinstance(given, Iterable) else [given]
            given = ",".join(values.written(item, f"The axis {name}") for item in items)
        texts.append(f"{name}={given}")
    return tuple(texts)


def _range(text: str, where: str) -> list[float]:
    parts = [part.strip() for part in text.split(":")]
    ends = [values.parse(part, where) for part in parts if part]
    if not (len(parts) == len(ends) == 3 and all(map(values.is_number, ends))):
        raise InputError(f"{where} is {text!r:.100}. {_FORMS}")
    low, high, count = ends
    if not 0 < low < high < 1e300:
        raise InputError(
            f"{where} is {text!r:.100}. A range is on a log scale, so LOW must be above 0 and "
            "below HIGH. For other values, write a list."
        )
    if type(count) is not int or not 2 <= count <= MAX_VALUES:
        raise InputError(
            f"{where} is {text!r:.100}. COUNT must be a whole number from 2 to {MAX_VALUES:,}."
        )
    step = (math.log(high) - math.log(low)) / (count - 1)
    inner = [
        float(f"{math.exp(math.log(low) + i * step):.{_DIGITS}g}") for i in range(1, count - 1)
    ]
    if type(low) is type(high) is int:
        inner = [int(value) if value.is_integer() else value for value in inner]
    return [low, *inner, high]


def _distinct(items: Iterable[Any]) -> tuple[Any, ...]:
    return tuple({values.key_of(item): item for item in items}.values())
