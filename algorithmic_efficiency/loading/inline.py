"""Submissions that are Python objects and have no file, such as those of a notebook's cell."""

import dataclasses
import dis
import functools
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import signatures, source_hash

_SCALARS = (type(None), bool, int, float, complex, str, bytes)
# Python fills these in by itself, some of them only once the class has been used.
_CLASS_BOOKKEEPING = (
    *("__dict__", "__weakref__", "__slotnames__", "__firstlineno__"),
    *("__dataclass_fields__", "__dataclass_params__", "__annotations__", "_abc_impl"),
)


@dataclasses.dataclass(frozen=True)
class InlineSubmission:
    name: str
    source_hash: str
    # Returns the submission's functions by their names.
    functions: Callable[[], Mapping[str, Any]]

    @classmethod
    def of(cls, holder: Any, name: str | None = None) -> Self:
        """Collects the submission functions of a dict such as `globals()`, a class or an object."""
        members = holder if isinstance(holder, Mapping) else None
        found = {
            function: getattr(holder, function, None) if members is None else members.get(function)
            for function in signatures.PARAMETERS
        }
        functions = {key: value for key, value in found.items() if value is not None}
        if not functions:
            raise InputError(
                f"{holder!r:.100} is not a submission. Give a name, a path, or a dict, class or "
                "object that has update_params and the other submission functions."
            )
        name = name or getattr(holder, "__name__", "").strip("_") or "submission"
        return cls(name, source_hash.of_bytes(_describe(functions, {})), lambda: functions)

    def for_other_processes(self) -> Self:
        """Returns a copy that can be pickled, with the functions as they are at this moment."""
        import cloudpickle

        try:
            pickled = cloudpickle.dumps(self.functions())
        except Exception as error:
            raise InputError(
                f"{self.name} cannot be sent to the processes of its trials ({error}). Make that "
                "object inside the function that uses it, or put the submission in a file."
            ) from None
        path = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100
        return dataclasses.replace(self, functions=functools.partial(_unpickle, pickled, path))

    def __str__(self) -> str:
        return self.name


def _unpickle(pickled: bytes, path: list[str]) -> Mapping[str, Any]:
    # The functions may use modules that only the notebook's path leads to.
    sys.path.extend(folder for folder in path if folder not in sys.path)
    return pickle.loads(pickled)


def _describe(value: Any, seen: dict[int, Any]) -> Iterator[bytes]:
    """Yields bytes that change with the value's behaviour, and not from one session to the next.

    A pickle would not do: it holds the names of a notebook's temporary files, and random ids.
    """
    yield type(value).__qualname__.encode()
    if isinstance(value, _SCALARS):
        yield f"{len(text := repr(value))}:{text}".encode(errors="backslashreplace")
    elif isinstance(value, set | frozenset):
        yield from sorted(b"".join(_describe(member, dict(seen))) for member in value)
    elif id(value) not in seen:
        # Only against cycles. Holding the object stops its id from being used again.
        seen[id(value)] = value
        for part in _parts(value):
            yield from _describe(part, seen)
        del seen[id(value)]
    yield b";"


def _parts(value: Any) -> list[Any]:
    """Returns the values on which the behaviour of `value` depends."""
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, dict | types.MappingProxyType):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, types.CellType):
        return [value.cell_contents] if value != types.CellType() else []
    if isinstance(value, type | types.FunctionType) and _is_importable(value):
        return [value.__module__, value.__qualname__]
    if isinstance(value, types.FunctionType):
        names = sorted({*_global_names(value.__code__)} & value.__globals__.keys())
        used = {name: value.__globals__[name] for name in names}
        return [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, used]
    if isinstance(value, type):
        members = {k: v for k, v in vars(value).items() if k not in _CLASS_BOOKKEEPING}
        return [value.__qualname__, value.__bases__, members]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    # What jax.jit, functools.cache and staticmethod make.
    if "__wrapped__" in dir(value):
        return [value.__wrapped__]
    if hasattr(value, "__array__") and hasattr(value, "tolist"):
        return [str(value.dtype), repr(value.tolist())]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        # A lock or an open file says nothing about the algorithm.
        return []
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _is_importable(definition: Any) -> bool:
    """Returns whether a class or function belongs to a module's file, and so is known by name."""
    module = sys.modules.get(definition.__module__)
    if definition.__module__ == "__main__" or module is None:
        return False
    return isinstance(definition, type) or "<locals>" not in definition.__qualname__


def _global_names(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)
