"""Importing a submission's folder as a package.

Public submissions often import their own files by the absolute names that they had in the official
repository, such as `submissions.my_entry.optimizer`. If nothing else can satisfy such an import, it
is looked for in and above the submission's folder.
"""

import importlib.abc
import importlib.util
import logging
import os
import sys
import types
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from algorithmic_efficiency.compat import aliases, removed_jax, sources
from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.loading import user_code

# What public submissions import without declaring it, and the extra that has each.
_EXTRAS = {"chex": "compat", "jraph": "compat", "jax": "jax", "optax": "jax"}
_SEARCH_DEPTH = 3

_log = logging.getLogger(__name__)


class Importer(importlib.abc.MetaPathFinder):
    """Comes before all other finders, and stays after `load`, since functions may import too."""

    def __init__(self, folder: Path, package: str) -> None:
        self._folder, self._package = folder, package
        # The files that have been imported so far, other than installed libraries.
        self._sources: dict[Path, sources.Source] = {}
        # Names that turned out to mean something in the folder, and its name in the package.
        self._mapped: dict[str, str] = {}
        self._added_places: list[str] = []
        self._last_resort = _LastResort(self)

    def load(self, file_name: str) -> types.ModuleType:
        self._install()
        try:
            initialiser = self._folder / "__init__.py"
            if initialiser.is_file():
                self._run(self._package, initialiser)
            else:
                package = ModuleSpec(self._package, None, is_package=True)
                package.submodule_search_locations = [str(self._folder)]
                sys.modules[self._package] = importlib.util.module_from_spec(package)
            name = f"{self._package}.{file_name.removesuffix('.py').replace('.', '_')}"
            # __init__.py may have imported it.
            return sys.modules.get(name) or self._run(name, self._folder / file_name)
        except ModuleNotFoundError as error:
            missing = (error.name or "").partition(".")[0]
            if missing in _EXTRAS:
                require_extra(_EXTRAS[missing], "The submission", missing)
            raise

    def own_sources(self) -> list[sources.Source]:
        """Returns the files in the folder that have been imported so far."""
        return [self._sources[p] for p in sorted(self._sources) if self._folder in p.parents]

    def _install(self) -> None:
        aliases.install()
        uninstall()
        sys.meta_path.insert(0, self)
        sys.meta_path.append(self._last_resort)
        # Last, so that a file of the submission's cannot take the place of a library.
        places = (str(self._folder), str(Path.cwd()))
        self._added_places = [place for place in places if place not in sys.path]
        sys.path.extend(self._added_places)

    def _uninstall(self) -> None:
        sys.meta_path.remove(self)
        sys.meta_path.remove(self._last_resort)
        sys.path[:] = [place for place in sys.path if place not in self._added_places]
        tops = tuple(f"{top}." for top in (self._package, *self._mapped))
        files = {str(source.path) for source in self.own_sources()}
        for name, module in list(sys.modules.items()):
            origin = getattr(getattr(module, "__spec__", None), "origin", None)
            if origin in files or f"{name}.".startswith(tops):
                del sys.modules[name]

    def _run(self, name: str, path: Path) -> types.ModuleType:
        self._read(path)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def _read(self, path: Path) -> None:
        if path not in self._sources:
            self._sources[path] = sources.read(path)
            removed_jax.restore_for(self._sources[path])

    def _read_module(self, spec: ModuleSpec | None) -> None:
        if spec and spec.origin and spec.origin.endswith(".py"):
            self._read(Path(spec.origin))

    def _is_library(self, place: str) -> bool:
        # The submission itself may be installed, as the bundled ones are.
        return user_code.is_library(place.removeprefix(str(self._folder)))

    def find_spec(self, name: str, path: Sequence[str] | None, *_: Any) -> ModuleSpec | None:
        """Reads each of the submission's files just before it runs."""
        for prefix, target in self._mapped.items():
            if name.startswith(f"{prefix}."):
                return aliases.alias(name, target + name.removeprefix(prefix))
        if name.partition(".")[0] in ("algorithmic_efficiency", "algoperf"):
            return None
        places = list(sys.path if path is None else path)
        # Libraries import thousands of modules, and this keeps their search from being doubled.
        if not PathFinder.find_spec(name, [p for p in places if not self._is_library(str(p))]):
            return None
        spec = PathFinder.find_spec(name, places)
        if spec is None or self._is_library(spec.origin or ""):
            return None
        if path is None and (own := self._own_module(name, spec)):
            return own
        # A layout that still exists must not make a second copy of the package.
        if any(Path(p).resolve() == self._folder for p in spec.submodule_search_locations or ()):
            return self._map(name, self._folder)
        self._read_module(spec)
        return None

    def _own_module(self, name: str, elsewhere: ModuleSpec) -> ModuleSpec | None:
        """Returns the submission's own module of that name, if another folder would shadow it."""
        own = PathFinder.find_spec(name, [str(self._folder)])
        if own is not None and own.origin not in (None, elsewhere.origin):
            self._read_module(own)
            return own
        # PYTHONPATH may choose among the submission's subfolders, but the working folder may not.
        here = PathFinder.find_spec(name, [str(Path.cwd())])
        if own is None and here is not None and here.origin == elsewhere.origin:
            found = list(_search(self._folder, name, _SEARCH_DEPTH))
            if len(found) == 1 and not Path.cwd().is_relative_to(self._folder):
                return self._map(name, found[0])
        return None

    def find_missing(self, name: str) -> ModuleSpec | None:
        imports = {module for source in self._sources.values() for module in source.imports}
        wanted = sorted(module for module in imports if name in _prefixes(module))
        if not wanted:
            return None
        old_names = [old for module in wanted if (old := self._old_name_of_folder(module))]
        if name in old_names:
            return self._map(name, self._folder)
        for above in self._folder.parents:
            if above.name == name:
                spec = PathFinder.find_spec(name, [str(above.parent)])
                self._read_module(spec)
                return spec
        if any(name in _prefixes(old) for old in old_names):
            return ModuleSpec(name, None, is_package=True)
        found = [] if "." in name else list(_search(self._folder, name, _SEARCH_DEPTH))
        if len(found) > 1:
            raise InputError(
                f"The submission imports {name!r}, which could be {found[0]} or {found[1]}. "
                "Put the folder that holds the right one on PYTHONPATH."
            )
        return self._map(name, found[0]) if found else None

    def _old_name_of_folder(self, module: str) -> str | None:
        """Returns `a.b.c` for `a.b.c.d`, if the folder is called c and has a module d."""
        parts = module.split(".")
        for end, part in enumerate(parts, 1):
            if part == self._folder.name and (
                end == len(parts) or _is_module(self._folder / parts[end])
            ):
                return ".".join(parts[:end])
        return None

    def _map(self, name: str, place: Path) -> ModuleSpec | None:
        _log.info("Importing %s from %s.", name, place)
        self._mapped[name] = ".".join([self._package, *place.relative_to(self._folder).parts])
        return aliases.alias(name, self._mapped[name])


def uninstall() -> None:
    """Forgets the submission that was imported last, so that the next import starts afresh."""
    for importer in [finder for finder in sys.meta_path if isinstance(finder, Importer)]:
        importer._uninstall()


class _LastResort(importlib.abc.MetaPathFinder):
    def __init__(self, importer: Importer) -> None:
        self._importer = importer

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return self._importer.find_missing(name)


def _prefixes(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _is_module(place: Path) -> bool:
    # Unlike Path's methods, these say no where there is no permission to look.
    if os.path.isfile(f"{place}.py"):  # noqa: PTH113
        return True
    return os.path.isdir(place) and any(place.glob("*.py"))  # noqa: PTH112


def _search(folder: Path, name: str, depth: int) -> Iterator[Path]:
    """Yields the modules of that name in the subfolders, skipping virtual environments."""
    for child in sorted(folder.glob("*/")) if depth else ():
        if child.name.isidentifier() and not any(child.glob("pyvenv.cfg")):
            if _is_module(child / name):
                yield child / name
            else:
                yield from _search(child, name, depth - 1)
