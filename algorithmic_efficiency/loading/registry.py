"""Finds workloads, bundled algorithms and backends by name.

Workloads and algorithms are plug-ins: a folder is its own registration, and nothing else in the
core imports one.
"""

import dataclasses
import functools
import importlib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from algorithmic_efficiency import rules
from algorithmic_efficiency.compat import aliases
from algorithmic_efficiency.config import FRAMEWORKS, RunConfig
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.loading import source_hash, workload_file
from algorithmic_efficiency.workload_spec import WorkloadSpec

if TYPE_CHECKING:
    from algorithmic_efficiency.backends.base import Backend

_OWN_PACKAGE = "_algoeff_workload_"


def plug_in_folder(package: str) -> Path:
    """Returns the folder of "workloads" or "submissions", in a checkout or in a wheel."""
    return Path(importlib.import_module(f"algorithmic_efficiency.{package}").__path__[0])


def _folders(package: str) -> dict[str, Path]:
    parent = plug_in_folder(package)
    return {
        entry.name: parent / entry.name
        for entry in pkgutil.iter_modules([str(parent)])
        if entry.ispkg and not entry.name.startswith("_")
    }


@functools.cache
def workloads() -> dict[str, WorkloadSpec]:
    """Returns every bundled workload by name. Each folder lists its own in `SPECS`."""
    return {
        spec.name: spec
        for folder in _folders("workloads")
        for spec in importlib.import_module(f"algorithmic_efficiency.workloads.{folder}").SPECS
    }


def workload(text: str) -> WorkloadSpec:
    """Returns the workload that --workload means: a bundled name, PATH or PATH:NAME."""
    if text in workloads():
        return workloads()[text]
    if found := _own_folder(text):
        return _own_workload(*found)
    if key := workload_file.absolute(text):
        return _defined_workload(key)
    raise unknown_workload("workload", text, workloads())


def unknown_workload(kind: str, text: str, choices: Iterable[str]) -> InputError:
    if _looks_like_file(text):
        return InputError(f"The workload's file {text} does not exist. Check the path.")
    return unknown_name(kind, text, choices)


def _looks_like_file(text: str) -> bool:
    return text.endswith(".py") or ".py:" in text


def is_defined(text: str) -> bool:
    """Returns whether --workload names a result of `define_workload`."""
    return workload_file.absolute(text) is not None


def import_here(text: str) -> None:
    """Imports a defined workload's file, which would otherwise be described by another process.

    For a process that will make the model. Start the backend first: the file may make arrays.
    """
    if key := workload_file.absolute(text):
        workload_file.definition(key)


def workload_frameworks(text: str) -> tuple[str, ...]:
    """Returns the frameworks that --workload has a model in. Imports none into this process."""
    if folder := own_workload_folder(text):
        modules = {entry.name for entry in pkgutil.iter_modules([str(folder)])}
        return tuple(name for name in FRAMEWORKS if f"{name}_model" in modules)
    if key := workload_file.absolute(text):
        return (workload_file.framework(key),)
    if _looks_like_file(text):
        raise unknown_workload("workload", text, ())
    return tuple(FRAMEWORKS)


def check_framework(spec: WorkloadSpec, framework: str) -> None:
    """Raises InputError if a defined workload's model is of the other framework."""
    if (
        spec.defined_at
        and (own := workload_file.description(spec.defined_at).framework) != framework
    ):
        raise InputError(
            f"The model of the workload {spec.name} is written in {own}, but --framework is "
            f"{framework}. Pass --framework={own}."
        )


def absolute_workload(text: str) -> str | None:
    """Returns --workload so that it works from any working folder. None if it names nothing."""
    if text in workloads():
        return text
    if found := _own_folder(text):
        return f"{found[0]}:{found[1]}" if found[1] else str(found[0])
    return workload_file.absolute(text)


def own_workload_folder(text: str) -> Path | None:
    """Returns the folder that --workload names, or None if it names no folder."""
    found = None if text in workloads() else _own_folder(text)
    return found[0] if found else None


def forget_own_workloads() -> None:
    """Makes the next use of a user's workload import its files as they are then."""
    workload_file.forget()
    for name in [name for name in sys.modules if name.startswith(_OWN_PACKAGE)]:
        del sys.modules[name]


def _own_folder(text: str) -> tuple[Path, str] | None:
    """Returns the folder and the name in FOLDER:NAME. The name is empty if there is none."""
    for path, member in ((text, ""), text.rpartition(":")[::2]):
        if path and (folder := Path(path).expanduser()).is_dir():
            return folder.resolve(), member
    return None


def _own_workload(folder: Path, member: str) -> WorkloadSpec:
    if not (folder / "__init__.py").is_file():
        raise InputError(
            f"The workload folder {folder} has no __init__.py. Add one that defines SPECS, or "
            f"choose from: {', '.join(workloads())}."
        )
    aliases.install()
    hashed = source_hash.of_files(folder.glob("*.py"))
    found = importlib.util.spec_from_file_location(
        _OWN_PACKAGE + hashed, folder / "__init__.py", submodule_search_locations=[str(folder)]
    )
    assert found is not None and found.loader is not None
    package = sys.modules[found.name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(package)

    specs = getattr(package, "SPECS", None)
    if not (isinstance(specs, tuple | list) and {*map(type, specs)} == {WorkloadSpec}):
        raise InputError(f"{found.origin} must define SPECS, a tuple of one or more WorkloadSpec.")
    by_name = {spec.name: spec for spec in specs}
    if member and member not in by_name:
        raise unknown_name(f"workload in {folder}", member, by_name)
    spec = by_name[member] if member else specs[0]
    _check_own(spec)
    return dataclasses.replace(spec, source_hash=hashed)


def _defined_workload(key: str) -> WorkloadSpec:
    found = workload_file.description(key)
    fields = [(name, type(value), value) for name, value in found.options.items()]
    spec = WorkloadSpec(
        name=found.name,
        base=found.name,
        summary=found.summary,
        dataset=found.name,
        model=dataclasses.make_dataclass("Model", fields, frozen=True)(),
        loss_type=found.loss_type,
        batch_size=found.batch_size,
        eval_batch_size=found.eval_batch_size,
        num_eval_train_examples=found.sizes["validation"],
        custom_goal=found.goal,
        source_hash=found.source_hash,
        defined_at=key,
    )
    _check_own(spec)
    return spec


def _check_own(spec: WorkloadSpec) -> None:
    taken = {*workloads(), *(name for v in rules.VERSIONS.values() for name in v.goals)}
    for name in (spec.name, spec.dataset):
        if not re.fullmatch(r"\w+", name):
            raise InputError(f"{name!r} names a folder, so use only letters, digits and _ in it.")
    if spec.name in taken:
        raise InputError(f"{spec.name!r} is a workload of the benchmark. Give yours another name.")
    if spec.custom_goal is None:
        raise InputError(f"The workload {spec.name!r} has no custom_goal. Give its spec one.")
    metric, better = spec.custom_goal.metric, spec.custom_goal.better
    is_implied = metric.rpartition("_")[2] in rules.FALLING + rules.RISING
    if better not in ("higher", "lower") and (better or not is_implied):
        raise InputError(
            f"The name of the metric {metric!r} does not say which way is better. "
            'Give the goal better="higher" or better="lower".'
        )


def workload_module(spec: WorkloadSpec, module: str) -> Any:
    """Imports the workload's `prepare`, `data`, `pytorch_model` or `jax_model`."""
    if spec.defined_at:
        return _defined_module(spec, spec.defined_at, module)
    if spec.source_hash is None:
        return importlib.import_module(f"algorithmic_efficiency.workloads.{spec.base}.{module}")
    name = f"{_OWN_PACKAGE}{spec.source_hash}.{module}"
    if importlib.util.find_spec(name) is None:
        remedy = "Add it, or change --framework" if module.endswith("_model") else "Add it"
        raise InputError(f"The folder of the workload {spec.name} has no {module}.py. {remedy}.")
    return importlib.import_module(name)


def _defined_module(spec: WorkloadSpec, key: str, module: str) -> Any:
    """Returns what stands for a module of a workload's folder. There is no `prepare`."""
    if module == "data":
        from algorithmic_efficiency.defined.pipeline import DefinedPipeline

        definition = workload_file.definition(key)
        return SimpleNamespace(Pipeline=functools.partial(DefinedPipeline, definition))
    check_framework(spec, module.removesuffix("_model"))
    if module == "pytorch_model":
        from algorithmic_efficiency.defined import pytorch_model

        return pytorch_model
    from algorithmic_efficiency.defined import jax_model

    return jax_model


def algorithms() -> dict[str, Path]:
    """Returns the folder of each algorithm under submissions/, which can be run by its name."""
    return _folders("submissions")


def bundled_algorithms() -> tuple[str, ...]:
    """Returns the names of those that we ship. Any other folder beside them is the user's."""
    return importlib.import_module("algorithmic_efficiency.submissions").BUNDLED


def is_bundled_algorithm(folder: Path) -> bool:
    is_beside = folder.resolve().parent == plug_in_folder("submissions").resolve()
    return is_beside and folder.name in bundled_algorithms()


def optimizer_adapter(framework: str) -> ModuleType:
    """Imports the module whose `define` makes a submission from an optimizer's constructor."""
    return importlib.import_module(f"algorithmic_efficiency.submissions._shared.{framework}_named")


def start_backend(config: RunConfig, topology: Topology) -> "Backend":
    """Imports the run's framework, and no other, and joins the other ranks if there are any."""
    if config.framework == "pytorch":
        from algorithmic_efficiency.backends.pytorch import backend as pytorch_backend

        return pytorch_backend.start(config, topology)
    from algorithmic_efficiency.backends.jax import backend as jax_backend

    return jax_backend.start(config, topology)
