"""Second names for modules. Both names give the same object, so enums and errors compare equal."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
import types
from typing import Any

from algorithmic_efficiency.compat import moved


class _Alias(importlib.abc.Loader):
    def __init__(self, target: str) -> None:
        self._target = target

    def exec_module(self, module: types.ModuleType) -> None:
        # A circular import gets this stand-in, and may keep it.
        vars(module)["__getattr__"] = lambda name: getattr(sys.modules.get(self._target), name)
        # An import returns whatever is in sys.modules once the module has run.
        sys.modules[module.__name__] = importlib.import_module(self._target)


def alias(name: str, target: str) -> importlib.machinery.ModuleSpec | None:
    """Returns a spec that imports the module `target` as `name`, or None if there is none."""
    if target not in sys.modules and importlib.util.find_spec(target) is None:
        return None
    return importlib.machinery.ModuleSpec(name, _Alias(target))


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        top, dot, rest = name.partition(".")
        if top == "algoperf":
            return alias(name, f"algorithmic_efficiency{dot}{rest}")
        if top == "algorithmic_efficiency" and rest in moved.NEW_NAMES:
            return alias(name, f"{top}.{moved.NEW_NAMES[rest]}")
        return None


_FINDER = _Finder()


def install() -> None:
    """Makes `algoperf` a name of this package, even where the official one is installed.

    A run does this by itself. Call it to import a submission elsewhere, as in a unit test.

    Example:
        >>> install()
        >>> from algoperf import spec
        >>> spec.__name__
        'algorithmic_efficiency.spec'
    """
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
