"""Noticing which of the user's files a run executes and reads, and which packages they import.

Python's audit events show every module that is executed and every file that is opened, by whatever
route. The audit hook is installed only once a run has code of the user's, since it makes some
built-in functions slower by a fraction of a microsecond.
"""

import contextlib
import dataclasses
import functools
import importlib.metadata
import importlib.util
import logging
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from algorithmic_efficiency.compat import sources
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import source_hash, user_code
from algorithmic_efficiency.results import dependencies
from algorithmic_efficiency.results.dependencies import Dependencies, Dependency, Owner

# A larger file is hashed, but not copied into the results.
MAX_COPIED_BYTES = 1 << 20
# A submission may write a new file on every step. Only so many of them are recorded.
_MAX_WRITTEN_FILES = 100
# Importing these a second time would break them, even from an editable install.
_NEVER_IMPORTED_AGAIN = ("__main__", "torch", "jax", "jaxlib", "flax", "optax", "numpy")
_EVENTS = frozenset({"open", "exec", "os.rename"})
_OUR_NAMES = ("algorithmic_efficiency", "algoperf")

_log = logging.getLogger(__name__)
_active: "Tracker | None" = None


class Tracker:
    """Collects one run's dependencies, and raises InputError where one is not as expected."""

    def __init__(self, folders: Mapping[Owner, Path] | None = None) -> None:
        self._found: Dependencies = {}
        # By label: the very bytes that were hashed.
        self._contents: dict[str, bytes] = {}
        self._folders = dict(folders or {})
        # The owner of each source file that has run.
        self._owners: dict[str, Owner] = {}
        self._imports: set[tuple[Owner, str]] = set()
        self._stamps: dict[Path, tuple[int, int]] = {}
        self._written: set[Path] = set()
        self._output_folder: Path | None = None
        self._hidden_modules: dict[str, ModuleType] = {}
        self._expected: list[tuple[Dependencies, str, str]] = []
        self._busy = threading.local()

    @contextlib.contextmanager
    def tracking(self) -> Iterator[None]:
        """Afterwards, the user's modules are as before, so the next run imports them afresh."""
        global _active
        _active, self._modules_before = self, dict(sys.modules)
        try:
            yield
        finally:
            _active = None
            for name in sys.modules.keys() - self._modules_before.keys() | {*self._hidden_modules}:
                if _file_of(sys.modules.get(name)) in self._owners and _is_pure_python(name):
                    del sys.modules[name]
            sys.modules.update(self._hidden_modules)

    def watch_folder(self, owner: Owner, folder: Path) -> None:
        """Call this before any code of the user's in `folder` is imported."""
        self._folders[owner] = folder.resolve()
        _install_audit_hook()

    def watch_functions(
        self, files: Iterable[str], imports: Iterable[str], owner: Owner = "submission"
    ) -> None:
        """The same for code without a folder of its own: where it lies, and what it imports."""
        self._owners |= dict.fromkeys(files, owner)
        self._note_imports(owner, imports)
        _install_audit_hook()

    def ignore_output(self, folder: Path) -> None:
        """Lets the submission read the run's own logs, which may lie inside its folder."""
        self._output_folder = folder.resolve()

    def add_packages(self, modules: Iterable[str]) -> None:
        """Records the versions of the packages that these top-level modules belong to."""
        self._imports |= {("submission", module) for module in modules}

    def add_bundled(self, files: Iterable[Path]) -> None:
        for file in files:
            self._folders["submission"] = file.parent
            self._add_file(
                Dependency(owner="submission", kind="bundled", name=file.name, fingerprint=""), file
            )

    def expect(self, recorded: Dependencies, since: str, way_on: str) -> None:
        """Compares with what earlier trials have recorded, now and whenever more is found.

        Args:
            recorded: Their dependencies.
            since: Completes "The code has changed since ...".
            way_on: Completes "Restore the files, or ...".
        """
        now = {label: self._as_it_is_now(one) for label, one in recorded.items()} | self.found()
        dependencies.refuse_changes(recorded, now, since, way_on)
        self._refuse_new_files(recorded, since, way_on)
        for edited, _ in dependencies.changed_dependencies(recorded, now):
            _log.warning(
                "%s of the bundled algorithm has changed since %s. Its REVISION has not, so it "
                "counts as the same. To experiment with it, run a copy of its folder.",
                edited.name,
                since,
            )
        self._found |= {label: one for label, one in recorded.items() if one.kind == "written"}
        self._expected.append((recorded, since, way_on))

    def _refuse_new_files(self, recorded: Dependencies, since: str, way_on: str) -> None:
        """Importing a submission reads the same files every time, unless an optional one is new."""
        if not any(one.owner == "submission" for one in recorded.values()):
            return
        for one in dependencies.additions(recorded, self._found).values():
            if (one.owner, one.kind) == (
                "submission",
                "file",
            ) and one.label_if_moved not in recorded:
                raise InputError(
                    f"{dependencies.CODE_CHANGED} since {since}: {one.label} is new, and is used "
                    f"as the submission is imported. Remove it, or {way_on}."
                )

    def found(self) -> Dependencies:
        """Returns the dependencies so far."""
        for owner, module in sorted(pair for pair in self._imports if pair[1] in sys.modules):
            self._imports.discard((owner, module))
            if not user_code.is_users(_file_of(sys.modules[module])):
                for name, version in _distributions(module):
                    self._add(
                        Dependency(owner=owner, kind="package", name=name, fingerprint=version)
                    )
        return dict(self._found)

    def content(self, dependency: Dependency) -> bytes | None:
        """Returns the bytes of a file that was found, unless it is too large to copy."""
        return self._contents.get(dependency.label)

    def _as_it_is_now(self, recorded: Dependency) -> Dependency:
        """Looks at a dependency that this run may not have come to yet."""
        if recorded.kind == "written":
            return recorded
        fingerprint = "missing"
        with contextlib.suppress(OSError, KeyError, importlib.metadata.PackageNotFoundError):
            if recorded.kind == "package":
                fingerprint = importlib.metadata.version(recorded.name)
            elif recorded.kind != "outside":
                fingerprint = source_hash.of_files([self._folders[recorded.owner] / recorded.name])
            elif recorded.path and Path(recorded.path).is_file():
                fingerprint = source_hash.of_files([Path(recorded.path)])
            else:
                # The project may have moved. The module is compared when it is imported.
                return recorded
        return dataclasses.replace(recorded, fingerprint=fingerprint)

    def on_event(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        """Handles an audit event, but not those that the handling itself raises."""
        if getattr(self._busy, "value", False):
            return
        self._busy.value = True
        try:
            if event == "exec":
                if getattr(arguments[0], "co_name", None) == "<module>":
                    self._on_module(arguments[0].co_filename, caller)
            elif event == "os.rename":
                if isinstance(arguments[1], str | bytes | os.PathLike):
                    self._on_open(os.fsdecode(arguments[1]), os.O_WRONLY, caller)
            elif isinstance(arguments[0], str | bytes | os.PathLike):
                self._on_open(os.fsdecode(arguments[0]), arguments[2], caller)
        finally:
            self._busy.value = False

    def _on_module(self, file: str, caller: FrameType | None) -> None:
        if not user_code.is_users(file) or not (path := Path(file).resolve()).is_file():
            return
        # A library may import a module that the user has named, as Hydra does.
        is_by_name = caller and _is_import_machinery(caller.f_code.co_filename) and _is_named(path)
        is_skipped = user_code.is_library if is_by_name else _is_import_machinery
        while caller and is_skipped(caller.f_code.co_filename):
            caller = caller.f_back
        importer = self._owners.get(caller.f_code.co_filename) if caller else None
        # A link is known by its own name, so that pointing it elsewhere counts as a change.
        linked = Path(file).parent.resolve() / Path(file).name
        if dependency := self._in_a_folder(linked, importer) or self._in_a_folder(path, importer):
            owner = dependency.owner
        elif importer:
            owner, name = importer, _name_on_import_path(linked)
            dependency = Dependency(
                owner=owner, kind="outside", name=name, fingerprint="", path=str(linked)
            )
        else:
            # Libraries generate and import code of their own, as torch.compile does.
            return
        self._owners[file] = owner
        self._add_file(dependency, path)
        with contextlib.suppress(SyntaxError, ValueError):
            self._note_imports(owner, sources.read(path).imports)

    def _on_open(self, file: str, flags: int, caller: FrameType | None) -> None:
        if user_code.is_library(file):
            return
        if file.endswith(".pyc"):
            _refuse_if_stale(file)
            return
        # The nearest caller that is no library decides whether this is the submission's doing.
        while caller and user_code.is_library(caller.f_code.co_filename):
            if caller.f_code.co_filename.endswith(("linecache.py", "_bootstrap_external>")):
                return
            caller = caller.f_back
        if caller is None or self._owners.get(caller.f_code.co_filename) != "submission":
            return
        path = Path(os.path.abspath(file))  # noqa: PTH100  A link in the folder counts as in it.
        inside = self._in_a_folder(path, "submission")
        inside = inside or self._in_a_folder(path.resolve(), "submission")
        is_output = self._output_folder and path.resolve().is_relative_to(self._output_folder)
        if inside is None or inside.owner != "submission" or is_output:
            return
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
            if path.suffix == ".py" and inside.label in self._found:
                return  # A module that has run stays a dependency, whoever edits it.
            if inside.label in self._found or len(self._written) <= _MAX_WRITTEN_FILES:
                self._found[inside.label] = dataclasses.replace(inside, kind="written")
                self._contents.pop(inside.label, None)
        elif path not in self._written and path.is_file():
            self._add_file(inside, path)

    def _in_a_folder(self, path: Path, importer: Owner | None) -> Dependency | None:
        """Returns the file as a dependency of the innermost watched folder that holds it."""
        holders = [item for item in self._folders.items() if path.is_relative_to(item[1])]
        if not holders:
            return None
        owner, folder = max(holders, key=lambda item: (len(item[1].parts), item[0] == importer))
        if importer not in (None, owner) and importer not in dict(holders):
            return None
        name = path.relative_to(folder).as_posix()
        return Dependency(owner=owner, kind="file", name=name, fingerprint="")

    def _add_file(self, dependency: Dependency, path: Path) -> None:
        status = path.stat()
        stamp = status.st_ctime_ns, status.st_size
        if self._stamps.get(path) == stamp and dependency.label in self._found:
            return
        self._stamps[path] = stamp
        if status.st_size > MAX_COPIED_BYTES:
            self._add(dataclasses.replace(dependency, fingerprint=source_hash.of_files([path])))
        else:
            content = path.read_bytes()
            self._add(dataclasses.replace(dependency, fingerprint=source_hash.of_bytes([content])))
            if self._found[dependency.label].kind != "written":
                self._contents[dependency.label] = content

    def _add(self, dependency: Dependency) -> None:
        new = {dependency.label: dependency}
        for recorded, since, way_on in self._expected:
            dependencies.refuse_changes(recorded, new, since, way_on)
        dependencies.refuse_changes(self._found, new, "this run began", "start the run afresh")
        self._found |= dependencies.additions(self._found, new)

    def _note_imports(self, owner: Owner, modules: Iterable[str]) -> None:
        for top in {module.partition(".")[0] for module in modules}:
            if top not in sys.stdlib_module_names and top not in _OUR_NAMES:
                self._imports.add((owner, top))
                self._hide_if_imported_earlier(top)

    def _hide_if_imported_earlier(self, top: str) -> None:
        """A notebook's copy of a module may be out of date, or another module of the same name."""
        if top not in self._modules_before or top in self._hidden_modules:
            return
        family = _family(top)
        if any(user_code.is_users(_file_of(m)) for m in family.values()) and _is_pure_python(top):
            for name in family:
                self._hidden_modules[name] = sys.modules.pop(name)


def note_import(module: str, by: str) -> None:
    """Call this before the harness's file `by` imports a module on the submission's behalf."""
    if _active is not None:
        _active.watch_functions([by], [module])


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _active is not None:
        _active.on_event(event, arguments, sys._getframe(1))


@functools.cache
def _install_audit_hook() -> None:
    # The first call imports a module, which must not happen inside the hook.
    user_code.is_harness(__file__)
    sys.addaudithook(_audit)


def _is_import_machinery(file: str) -> bool:
    return user_code.is_library(file) and ("importlib" in file or "runpy" in file)


def _is_named(path: Path) -> bool:
    """Returns whether a dotted name leads to the file, as it does not to generated kernels."""
    entries = [Path(entry).resolve() for entry in sys.path]
    names = (path.with_suffix("").relative_to(e) for e in entries if path.is_relative_to(e))
    return any(all(map(str.isidentifier, name.parts)) for name in names)


def _refuse_if_stale(bytecode: str) -> None:
    """Makes Python compile the source, since it misses an edit that is made within a second."""
    try:
        source = Path(importlib.util.source_from_cache(bytecode))
        is_stale = source.stat().st_ctime_ns >= Path(bytecode).stat().st_mtime_ns
    except (OSError, ValueError):
        return
    if is_stale and user_code.is_users(str(source)):
        raise FileNotFoundError(bytecode)


def _file_of(module: ModuleType | None) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def _family(top: str) -> dict[str, ModuleType]:
    return {name: m for name, m in list(sys.modules.items()) if name.partition(".")[0] == top}


def _is_pure_python(name: str) -> bool:
    """Returns whether the module's package can safely be imported a second time."""
    top = name.partition(".")[0]
    files = filter(None, map(_file_of, _family(top).values()))
    return top not in _NEVER_IMPORTED_AGAIN and all(file.endswith(".py") for file in files)


def _name_on_import_path(path: Path) -> str:
    """Returns a name such as lib/optimizer.py, which stays the same if the project moves."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    entries = (Path(entry).resolve() for entry in sys.path)
    holders = [entry for entry in entries if root.is_relative_to(entry)]
    return path.relative_to(max(holders, key=lambda e: len(e.parts), default=root)).as_posix()


def _distributions(module: str) -> list[tuple[str, str]]:
    """Returns the name and version of each installed package that provides a top-level module."""
    try:
        return [(module, importlib.metadata.version(module))]
    except importlib.metadata.PackageNotFoundError:
        # This reads every package's list of files, so it is only for those with another name.
        names = sorted(set(_packages_by_module().get(module, ())))
        return [(name, importlib.metadata.version(name)) for name in names]


_packages_by_module = functools.cache(importlib.metadata.packages_distributions)
