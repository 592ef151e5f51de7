"""How Python's own containers, and a submission's objects, come apart and go back together."""

import collections
import contextlib
import dataclasses
import functools
import random
import sys
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.backends.base import Backend, Parts

Items = list[tuple[Any, Any]]

# Objects of these hold machinery, not training state, unless a rule below knows them.
_LIBRARIES = sys.stdlib_module_names | {"absl", "flax", "jax", "jaxlib", "numpy", "optax", "torch"}
_EMPTY: dict[str, Callable[[], Any]] = {
    f"{kind.__module__}:{kind.__qualname__}": kind
    for kind in (
        *(dict, list, tuple, set, frozenset, types.SimpleNamespace),
        *(collections.OrderedDict, collections.Counter),
        *(random.Random, np.random.RandomState),
    )
}
_FACTORIES = {kind.__name__: kind for kind in (dict, list, set, int, float)}


def kind_of(value: Any) -> str:
    """The name of a class or a function, and for anything else that of its class."""
    definition = value if isinstance(value, type | types.FunctionType) else type(value)
    return f"{definition.__module__}:{definition.__qualname__}"


def find(name: str) -> Any:
    """The class or function of that name among the modules that are loaded. Imports nothing."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def find_own(name: str, own_package: str) -> Any:
    """The same, if it belongs to the submission, under whichever name its file was imported."""
    module = name.partition(":")[0]
    file = Path(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "")
    is_in_folder = _is_submissions(module) and any(
        file.is_relative_to(folder) and "site-packages" not in file.relative_to(folder).parts
        for folder in getattr(sys.modules.get(own_package), "__path__", ())
    )
    is_own = is_in_folder or name.startswith(
        (f"{own_package}.", "algorithmic_efficiency.submissions.")
    )
    found = find(name) if is_own else None
    # Not what the file has merely imported.
    return found if kind_of(found) == name else None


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
    if isinstance(value, functools.partial):
        return _partial_parts(value)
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
        bind = functools.partial(types.MethodType, value.__func__)
        return Parts([("state", value.__self__)], lambda items: bind(items[0][1]), False)
    if (
        isinstance(value, types.SimpleNamespace)
        or dataclasses.is_dataclass(value)
        or _is_submissions(type(value).__module__)
    ):
        return _attribute_parts(value)
    return None


def hints(value: Any) -> dict[str, Any]:
    """What `blank` needs besides the type's name, as JSON values."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {"fields": list(value._fields)}
    if isinstance(value, collections.deque):
        return {"maxlen": value.maxlen}
    if type(value) is collections.defaultdict and value.default_factory in _FACTORIES.values():
        return {"factory": getattr(value.default_factory, "__name__", None)}
    return {}


def blank(name: str, hints: Mapping[str, Any], own_package: str) -> Any:
    """An empty object of the named type, made without running its code. None if there is none."""
    if name == "collections:deque":
        return collections.deque(maxlen=hints.get("maxlen"))
    if name == "collections:defaultdict" and hints.get("factory") in _FACTORIES:
        return collections.defaultdict(_FACTORIES[hints["factory"]])
    if name in _EMPTY:
        return _EMPTY[name]()
    kind = find(name)
    if (fields := hints.get("fields")) is not None:
        if not (isinstance(kind, type) and issubclass(kind, tuple)):
            make_type: Callable[..., type] = collections.namedtuple
            kind = make_type(name.rpartition(":")[2].rpartition(".")[2], fields)
        return tuple.__new__(kind, [None] * len(fields))
    own = find_own(name, own_package)
    if isinstance(own, types.FunctionType):
        return own
    # Submissions that restart their training make a new optimizer and a new schedule.
    is_optimizer = name.startswith("torch.optim.") and hasattr(kind, "load_state_dict")
    if isinstance(kind, type) and (own or is_optimizer or dataclasses.is_dataclass(kind)):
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


def _partial_parts(partial: Any) -> Parts:
    def set_state(state: tuple[Any, Any, Any]) -> None:
        partial.__setstate__((*state, vars(partial)))

    return _through(partial, (partial.func, partial.args, partial.keywords), set_state)


def _closure_parts(function: types.FunctionType) -> Parts | None:
    module = function.__globals__.get("__name__", "")
    defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
    # An optax transformation keeps its hyperparameters in closures, and may have been made anew.
    has_state = _is_submissions(module) or module.startswith("optax.")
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
