"""Flattens Python's containers and a submission's objects into items, and rebuilds them."""

import collections
import contextlib
import dataclasses
import functools
import random
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from algorithmic_efficiency.backends.base import Backend, Parts
from algorithmic_efficiency.checkpoint import names

Items = list[tuple[Any, Any]]

_EMPTY: dict[str, Callable[[], Any]] = {
    f"{kind.__module__}:{kind.__qualname__}": kind
    for kind in (
        *(dict, list, tuple, set, frozenset, types.SimpleNamespace),
        *(collections.OrderedDict, collections.Counter),
        *(random.Random, np.random.RandomState),
    )
}
_FACTORIES = {kind.__name__: kind for kind in (dict, list, set, int, float)}


def flatten(value: Any, backend: Backend) -> Parts | None:
    """Returns the parts of `value`, or None if it has no state that can be reached."""
    if isinstance(value, dict):
        return Parts(list(value.items()), functools.partial(_refill_mapping, value))
    if isinstance(value, list | set | collections.deque):
        return Parts(list(enumerate(value)), functools.partial(_refill_collection, value))
    if isinstance(value, tuple | frozenset):
        make = getattr(type(value), "_make", type(value))
        return Parts(list(enumerate(value)), lambda items: make([v for _, v in items]), False)
    if isinstance(value, type | types.ModuleType):
        return None
    if isinstance(value, functools.partial):
        return _partial_parts(value)
    if parts := backend.flatten(value):
        return parts
    if isinstance(value, random.Random):
        return _single_state_parts(value, value.getstate(), value.setstate)
    if isinstance(value, np.random.RandomState):
        return _single_state_parts(value, value.get_state(legacy=False), value.set_state)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return _single_state_parts(value, bits.state, functools.partial(setattr, bits, "state"))
    if hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict"):
        if names.is_user_code(type(value).__module__):
            return _attribute_and_state_dict_parts(value)
        return _single_state_parts(value, value.state_dict(), value.load_state_dict)
    if isinstance(value, types.FunctionType):
        return _closure_parts(value)
    if isinstance(value, types.MethodType):
        bind = functools.partial(types.MethodType, value.__func__)
        return Parts([("state", value.__self__)], lambda items: bind(items[0][1]), False)
    if (
        isinstance(value, types.SimpleNamespace)
        or dataclasses.is_dataclass(value)
        or names.is_user_code(type(value).__module__)
    ):
        return _attribute_parts(value)
    return None


def construction_arguments(value: Any) -> dict[str, Any]:
    """Returns what `make_empty` needs besides the type's name, as JSON values."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {"fields": list(value._fields)}
    if isinstance(value, collections.deque):
        return {"maxlen": value.maxlen}
    if type(value) is collections.defaultdict and value.default_factory in _FACTORIES.values():
        return {"factory": getattr(value.default_factory, "__name__", None)}
    return {}


def make_empty(
    name: str, arguments: Mapping[str, Any], submission_package: str, packages: Collection[str]
) -> Any:
    """Returns an empty object of the named type without running its code, or None if it cannot.

    Besides the submission's own classes, those of `packages` may be made.
    """
    if name == "collections:deque":
        return collections.deque(maxlen=arguments.get("maxlen"))
    if name == "collections:defaultdict" and arguments.get("factory") in _FACTORIES:
        return collections.defaultdict(_FACTORIES[arguments["factory"]])
    if name in _EMPTY:
        return _EMPTY[name]()
    kind = names.find(name)
    if (fields := arguments.get("fields")) is not None:
        if not (isinstance(kind, type) and issubclass(kind, tuple)):
            make_type: Callable[..., type] = collections.namedtuple
            kind = make_type(name.rpartition(":")[2].rpartition(".")[2], fields)
        return tuple.__new__(kind, [None] * len(fields))
    own = names.find_in_submission(name, submission_package)
    if isinstance(own, types.FunctionType):
        return own
    # Submissions that restart their training make a new optimizer and a new scheduler.
    is_optimizer = name.startswith("torch.optim.") and hasattr(kind, "load_state_dict")
    # The names differ for something that the package has only imported.
    is_helper = name.partition(":")[0].partition(".")[0] in packages and names.name_of(kind) == name
    # A file must not choose whose `load_state_dict` is called: some unpickle what they are given.
    is_helper = is_helper and not hasattr(kind, "load_state_dict")
    if isinstance(kind, type) and (
        own or is_optimizer or is_helper or dataclasses.is_dataclass(kind)
    ):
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


def _single_state_parts(value: Any, state: Any, set_state: Callable[[Any], Any]) -> Parts:
    def rebuild(items: Items) -> Any:
        set_state(items[0][1])
        return value

    return Parts([("state", state)], rebuild)


def _partial_parts(partial: Any) -> Parts:
    def set_state(state: tuple[Any, Any, Any]) -> None:
        partial.__setstate__((*state, vars(partial)))

    return _single_state_parts(partial, (partial.func, partial.args, partial.keywords), set_state)


def _closure_parts(function: types.FunctionType) -> Parts | None:
    module = function.__globals__.get("__name__", "")
    defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
    # An optax transformation keeps its hyperparameters in closures, and may have been made anew.
    has_state = names.is_user_code(module) or module.startswith("optax.")
    if not (has_state and (function.__closure__ or defaults)):
        return None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    contents = [(name, getattr(function, name)) for name in defaults]
    for name, cell in cells.items():
        # A cell is empty until its variable has been assigned.
        with contextlib.suppress(ValueError):
            contents.append((name, cell.cell_contents))

    def rebuild(items: Items) -> Any:
        for name, content in items:
            if name in defaults:
                setattr(function, name, content)
            else:
                cells[name].cell_contents = content
        return function

    return Parts(contents, rebuild)


def _attributes(value: Any) -> dict[str, Any]:
    """Returns an object's attributes, whether they are in its `__dict__` or in slots."""
    attributes = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, types.MemberDescriptorType) and not name.startswith("__"):
                with contextlib.suppress(AttributeError):
                    attributes[name] = getattr(value, name)
    return attributes


def _attribute_parts(value: Any) -> Parts:
    attributes = _attributes(value)

    def rebuild(items: Items) -> Any:
        for name in attributes.keys() - {name for name, _ in items}:
            object.__delattr__(value, name)
        for name, content in items:
            # Unlike setattr, this works on a frozen dataclass.
            object.__setattr__(value, name, content)
        return value

    return Parts(list(attributes.items()), rebuild)


def _attribute_and_state_dict_parts(value: Any) -> Parts:
    """Returns both, because a `state_dict` may leave attributes out, or reach beyond them."""
    attributes = {f".{name}": content for name, content in _attributes(value).items()}
    try:
        state = value.state_dict()
    except AttributeError:
        # An object from `make_empty` has no state to report yet.
        if any(content is not None for content in attributes.values()):
            raise
        state = None

    def rebuild(items: Items) -> Any:
        saved = dict(items)
        saved_state = saved.pop("state")
        for key, content in saved.items():
            object.__setattr__(value, key.removeprefix("."), content)
        # Last, so that it can recreate the attributes that could not be saved.
        value.load_state_dict(saved_state)
        return value

    return Parts([*attributes.items(), ("state", state)], rebuild, optional=attributes.keys())
