"""Converts small immutable values that JSON lacks, such as a dtype, to JSON values and back."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def _torch() -> Any:
    # PyTorch is already imported if the state has one of its values.
    return sys.modules["torch"]


def _torch_dtype(name: str) -> Any:
    if not isinstance(dtype := vars(_torch())[name], _torch().dtype):
        raise ValueError(f"{name!r} is not a dtype")
    return dtype


def _torch_device(kind: str, index: int | None) -> Any:
    return _torch().device(kind, index)


def _bounds(value: Any) -> list[Any]:
    return [value.start, value.stop, value.step]


# For each type's name: a function that returns a value's arguments, and one that takes them.
_KINDS: dict[str, tuple[Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "builtins:complex": (lambda value: [value.real, value.imag], complex),
    "builtins:range": (_bounds, range),
    "builtins:slice": (_bounds, slice),
    "numpy:dtype": (lambda value: [value.name], np.dtype),
    "torch:Size": (list, lambda *sizes: _torch().Size(sizes)),
    "torch:device": (lambda value: [value.type, value.index], _torch_device),
    "torch:dtype": (lambda value: [str(value).removeprefix("torch.")], _torch_dtype),
}


def describe(value: Any) -> tuple[str, list[Any]] | None:
    """Returns the type's name and the arguments for `make`, or None for any other kind of value."""
    kind = f"{type(value).__module__}:{type(value).__qualname__}"
    if isinstance(value, np.dtype) and np.issubdtype(value, np.number) and value.isnative:
        kind = "numpy:dtype"
    if kind not in _KINDS:
        return None
    arguments = _KINDS[kind][0](value)
    is_plain = all(type(argument) in (type(None), int, float, str) for argument in arguments)
    return (kind, arguments) if is_plain else None


def make(kind: str, arguments: list[Any]) -> Any:
    return _KINDS[kind][1](*arguments)
