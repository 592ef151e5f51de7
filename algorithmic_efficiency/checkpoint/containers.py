"""How Python's own containers, and a submission's objects, come apart and go back together."""

import collections
import contextlib
import dataclasses
import functools
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from algorithmic_efficiency.backend import Backend, Parts

Items = list[tuple[Any, Any]]

# Objects of these hold machinery, not training state, unless a rule below knows them.
_LIBRARIES = sys.stdlib_module_names | {"absl", "flax", "jax", "jaxlib", "numpy", "optax", "torch"}
_EMPTY: dict[str, Callable[[], Any]] = {
    f"{kind.__module__}:{kind.__qualname__}": kind
    for kind in (
        *(dict, list, tuple, set, frozenset, types.SimpleNamespace),
        *(collections.OrderedDict, collections.Counter, collections.deque),
        *(random.Random, np.random.RandomState),
    )
}


def name_of(definition: Any) -> str:
    """Of a class or a function."""
    return f"{definition.__module__}:{definition.__qualname__}"


def find(name: str) -> Any:
    """The class or function of that name among the modules that are loaded. Imports nothing."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _is_submissions(module: str | None) -> bool:
    top, _, rest = (module or "builtins").partition(".")
    if top == "algorithmic_efficiency":
        return rest.startswith("submissions.")
    return top not in _LIBRARIES


def take_apart(value: Any, backend: Backend) -> Parts | None:
    """None for what has no state to save, or none that can be reached."""
    if isinstance(value, dict):
        return Parts(list(value.items()), functools.partial(_refill_mapping, value))
    if isinstance(value, list | set | collections.deque):
        return Parts(list(enumerate(value)), functools.partial(_refill_collection, value))
    if isinstance(value, tuple | frozenset):
        make = getattr(type(value), "_make", type(value))
        return Parts(list(enumerate(value)), lambda items: make([v for _, v in items]), False)
    if isinstance(value, type | types.ModuleType):
        return None
    if parts := backend.take_apart(value):
        return parts
    if isinstance(value, random.Random):
        return _through(value, value.getstate(), value.setstate)
    if isinstance(value, np.random.RandomState):
        return _through(value, value.get_state(legacy=False), value.set_state)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return _through(value, bits.state, functools.partial(setattr, bits, "state"))
    if hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict"):
        return _through(value, value.state_dict(), value.load_state_dict)
    if isinstance(value, types.FunctionType):
        return _closure_parts(value)
    if isinstance(value, types.MethodType):
        return _through(value, value.__self__, lambda _: None)
    if isinstance(value, functools.partial):
        return _through(value, (value.func, value.args, value.keywords), lambda _: None)
    if isinstance(value, types.SimpleNamespace) or _is_submissions(type(value).__module__):
        return _attribute_parts(value)
    return None


def blank(name: str, fields: list[str] | None, own_package: str) -> Any:
    """An empty object of the named type, made without running its code. None if there is none."""
    if name in _EMPTY:
        return _EMPTY[name]()
    kind = find(name)
    if fields is not None:
        if not (isinstance(kind, type) and issubclass(kind, tuple)):
            make_type: Callable[..., type] = collections.namedtuple
            kind = make_type(name.rpartition(":")[2].rpartition(".")[2], fields)
        return tuple.__new__(kind, [None] * len(fields))
    is_own = name.startswith((f"{own_package}.", "algorithmic_efficiency.submissions."))
    if isinstance(kind, type) and (is_own or dataclasses.is_dataclass(kind)):
        with contextlib.suppress(TypeError):
            empty: Any = object.__new__(kind)
            for field in getattr(kind, "__dataclass_fields__", ()):
                object.__setattr__(empty, field, None)
            return empty
    return None


def _refill_mapping(mapping: dict[Any, Any], items: Items) -> Any:
    mapping.clear()
    for key, value in items:
        mapping[key] = value
    return mapping


def _refill_collection(collection: Any, items: Items) -> Any:
    collection.clear()
    add = collection.update if isinstance(collection, set) else collection.extend
    add(value for _, value in items)
    return collection


def _through(value: Any, state: Any, set_state: Callable[[Any], Any]) -> Parts:
    def rebuild(items: Items) -> Any:
        set_state(items[0][1])
        return value

    return Parts([("state", state)], rebuild)


def _closure_parts(function: types.FunctionType) -> Parts | None:
    if not function.__closure__ or not _is_submissions(function.__globals__.get("__name__")):
        return None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
    contents = []
    for name, cell in cells.items():
        # A cell is empty until its variable has been assigned.
        with contextlib.suppress(ValueError):
            contents.append((name, cell.cell_contents))

    def rebuild(items: Items) -> Any:
        for name, content in items:
            cells[name].cell_contents = content
        return function

    return Parts(contents, rebuild)


def _attribute_parts(value: Any) -> Parts:
    attributes = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, types.MemberDescriptorType) and not name.startswith("__"):
                with contextlib.suppress(AttributeError):
                    attributes[name] = getattr(value, name)

    def rebuild(items: Items) -> Any:
        for name in attributes.keys() - {name for name, _ in items}:
            object.__delattr__(value, name)
        for name, content in items:
            # This gets past a frozen dataclass too.
            object.__setattr__(value, name, content)
        return value

    return Parts(list(attributes.items()), rebuild)
