"""Reads the value of a model option in --workload_options. Its default decides its type."""

import math
from typing import Any

from algorithmic_efficiency.errors import InputError

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_LARGEST = 999_999_999


def parse(name: str, text: str, default: Any, *, is_own: bool) -> Any:
    """Returns the value that `text` gives the option, or raises InputError.

    A bundled model's whole numbers are sizes, and so are above 0 unless their default is 0. The
    model of a user's own workload (`is_own`) has to say for itself what it cannot take.
    """
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    is_whole = number.is_integer() and abs(number) <= _LARGEST
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        if text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        expected = f"{name}=true or {name}=false"
    elif isinstance(default, float):
        if math.isfinite(number):
            return number
        expected = f"{name}=X with a finite number"
    elif default is None and is_own:
        if math.isfinite(number):
            return int(number) if text.lstrip("+-").isdecimal() and is_whole else number
        return {"true": True, "false": False, "none": None}.get(text.lower(), text)
    else:
        is_signed = isinstance(default, int) and default < 0
        lowest = -_LARGEST if is_signed else 0 if is_own or default == 0 else 1
        if is_whole and number >= lowest:
            return int(number)
        expected = f"{name}=N with a whole number" + {0: " from 0", 1: " above 0"}.get(lowest, "")
        if is_own and math.isfinite(number) and not number.is_integer():
            expected += f", or make its default a float, such as {default}.0"
    raise InputError(f"--workload_options has {f'{name}={text}'!r}. Write {expected}.")
