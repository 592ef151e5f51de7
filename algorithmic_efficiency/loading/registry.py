"""From names to workloads, bundled algorithms and backends. The core imports none directly."""

import dataclasses
import functools
import hashlib
import importlib
import importlib.util
import pkgutil
import re
import sys
from pathlib import Path
from types import ModuleType

from algorithmic_efficiency import rules
from algorithmic_efficiency.compat import aliases
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.workload_spec import WorkloadSpec

# The name of each framework, which is also that of its extra, and the module that it is.
# With the modules that each needs, its own first.
FRAMEWORKS = {"pytorch": ("torch",), "jax": ("jax", "flax", "optax")}
_OWN_PACKAGE = "_algoeff_workload_"


def _folders(package: str) -> dict[str, Path]:
    module = importlib.import_module(f"algorithmic_efficiency.{package}")
    return {
        entry.name: Path(module.__path__[0], entry.name)
        for entry in pkgutil.iter_modules(module.__path__)
        if entry.ispkg and not entry.name.startswith("_")
    }


@functools.cache
def workloads() -> dict[str, WorkloadSpec]:
    """Every workload by name. A folder under workloads/ registers those in its `SPECS`."""
    return {
        spec.name: spec
        for folder in _folders("workloads")
        for spec in importlib.import_module(f"algorithmic_efficiency.workloads.{folder}").SPECS
    }


def workload(name: str) -> WorkloadSpec:
    """A bundled workload by its name, or a user's as `FOLDER` or `FOLDER:NAME`."""
    if name in workloads():
        return workloads()[name]
    for text, member in ((name, ""), name.rpartition(":")[::2]):
        if text and (folder := Path(text).expanduser()).is_dir():
            return _own_workload(folder.resolve(), member)
    raise unknown_name("workload", name, workloads())


def _own_workload(folder: Path, member: str) -> WorkloadSpec:
    if not (folder / "__init__.py").is_file():
        raise InputError(
            f"The workload folder {folder} has no __init__.py. Add one that defines SPECS, or "
            f"choose from: {', '.join(workloads())}."
        )
    aliases.install()
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.py")):
        digest.update(path.read_bytes())
    source_hash = digest.hexdigest()[:16]
    found = importlib.util.spec_from_file_location(
        _OWN_PACKAGE + source_hash, folder / "__init__.py", submodule_search_locations=[str(folder)]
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
    return dataclasses.replace(spec, source_hash=source_hash)


def _check_own(spec: WorkloadSpec) -> None:
    taken = {*workloads(), *(name for v in rules.VERSIONS.values() for name in v.goals)}
    for name in (spec.name, spec.dataset):
        if not re.fullmatch(r"\w+", name):
            raise InputError(f"{name!r} names a folder, so use only letters, digits and _ in it.")
    if spec.name in taken:
        raise InputError(f"{spec.name!r} is a workload of the benchmark. Give yours another name.")
    if spec.custom_goal is None:
        raise InputError(f"The workload {spec.name!r} has no custom_goal. Give its spec one.")
    if (metric := spec.custom_goal.metric).rpartition("_")[2] not in rules.FALLING + rules.RISING:
        raise InputError(
            f"The name of the metric {metric!r} does not say which way is better. "
            f"Call it {metric}_error if lower is, or {metric}_score if higher is."
        )


def workload_module(spec: WorkloadSpec, module: str) -> ModuleType:
    """One of the workload's `prepare`, `data`, `pytorch_model` and `jax_model`."""
    if spec.source_hash is None:
        return importlib.import_module(f"algorithmic_efficiency.workloads.{spec.base}.{module}")
    name = f"{_OWN_PACKAGE}{spec.source_hash}.{module}"
    if importlib.util.find_spec(name) is None:
        remedy = "Add it, or change --framework" if module.endswith("_model") else "Add it"
        raise InputError(f"The folder of the workload {spec.name} has no {module}.py. {remedy}.")
    return importlib.import_module(name)


def algorithms() -> dict[str, Path]:
    """The folder of each bundled algorithm."""
    return _folders("submissions")


def backend_module(framework: str) -> ModuleType:
    """Imports the framework."""
    return importlib.import_module(f"algorithmic_efficiency.backends.{framework}.backend")


def scoring_module(module: str) -> ModuleType:
    return importlib.import_module(f"algorithmic_efficiency.scoring.{module}")
