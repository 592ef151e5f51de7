"""Optimizers that are named in place of a submission, as MODULE:NAME or FILE.py:NAME."""

import dataclasses
import difflib
import importlib
import importlib.util
import inspect
import itertools
import pkgutil
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from algorithmic_efficiency.config import FRAMEWORKS
from algorithmic_efficiency.errors import InputError, require_extra, unknown_name
from algorithmic_efficiency.loading import tracking, user_code

# For the hint after a misspelt package.
_WELL_KNOWN = ("torch", "optax", "pytorch_optimizer", "heavyball", "schedulefree")


@dataclasses.dataclass(frozen=True)
class NamedOptimizer:
    """An optimizer's class, or a function that returns an optimizer."""

    # The name of a module, or a file.
    home: str | Path
    name: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Returns None unless `text` has one of the two forms. Does not look for the optimizer."""
        home, _, name = text.rpartition(":")
        if not name.isidentifier():
            return None
        if home.endswith(".py"):
            return cls(Path(home).expanduser(), name)
        return cls(home, name) if all(map(str.isidentifier, home.split("."))) else None

    @classmethod
    def of_installed(cls, constructor: Any) -> Self | None:
        """Returns the shortest name of a library's class or function. None for anything else."""
        name = getattr(constructor, "__name__", "")
        parts = (getattr(constructor, "__module__", None) or "").split(".")
        for home in itertools.accumulate(parts, "{}.{}".format):
            names = vars(sys.modules[home]) if home in sys.modules else {}
            if names.get(name) is constructor and user_code.is_library(names.get("__file__", "")):
                return cls(home, name)
        return None

    def __str__(self) -> str:
        return f"{self.home}:{self.name}"

    def check_home(self) -> None:
        """Raises InputError if the file or the module is missing. Imports nothing."""
        if isinstance(self.home, str):
            find_module(self.home)
        elif not self.home.is_file():
            raise InputError(f"{self} is in no file: {self.home} is missing. Correct the path.")

    def take_from(self, module: ModuleType) -> Any:
        """Returns the optimizer's class or function, given its imported file or module."""
        if hasattr(module, self.name):
            return getattr(module, self.name)
        names = [
            name
            for name, value in vars(module).items()
            if not name.startswith("_") and _looks_like_optimizer(value)
        ]
        if not names:
            raise InputError(f"{self.home} has no {self.name!r}, nor any other optimizer.")
        raise unknown_name(f"optimizer in {self.home}", self.name, sorted(names))


def import_object(text: str) -> Any:
    """Imports what MODULE:NAME names, and returns any other text as it is."""
    named = NamedOptimizer.parse(text)
    if named is None or isinstance(named.home, Path):
        return text
    named.check_home()
    tracking.note_import(named.home, by=__file__)
    return named.take_from(importlib.import_module(named.home))


def find_module(name: str) -> ModuleSpec:
    """Returns a module's spec, or that of the nearest package above it that has a file.

    Unlike `importlib.util.find_spec`, this does not import the packages above the module.
    """
    top, *below = name.split(".")
    for framework, modules in FRAMEWORKS.items():
        if top in modules:
            require_extra(framework, name, top)
    spec = _find_top_level(top)
    if spec is None:
        nearest = difflib.get_close_matches(top, set(_WELL_KNOWN) - {top}, n=1, cutoff=0.8)
        hint = f"Did you mean {nearest[0]!r}? If not, run" if nearest else "Run"
        raise InputError(f"The module {top!r} is not installed. {hint}: pip install {top}")
    for part in below:
        places = list(spec.submodule_search_locations or ())
        if (inner := PathFinder.find_spec(part, places)) is None:
            modules = tuple(m.name for m in pkgutil.iter_modules(places) if m.name[0] != "_")
            raise unknown_name(f"module in {name.partition(f'.{part}')[0]}", part, modules)
        spec = inner
    return spec


def _find_top_level(name: str) -> ModuleSpec | None:
    # A run can import from the working folder, even if this process cannot.
    is_script = name in sys.modules and getattr(sys.modules[name], "__spec__", None) is None
    found = None if is_script else importlib.util.find_spec(name)
    return found or PathFinder.find_spec(name, [str(Path.cwd())])


def _looks_like_optimizer(value: Any) -> bool:
    if inspect.isclass(value):
        return hasattr(value, "step") and hasattr(value, "zero_grad")
    try:
        return bool({"lr", "learning_rate"} & inspect.signature(value).parameters.keys())
    except (TypeError, ValueError):
        return False
