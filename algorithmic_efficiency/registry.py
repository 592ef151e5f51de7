"""From names to workloads, bundled algorithms and backends. The core imports none directly."""

import functools
import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

from algorithmic_efficiency.errors import unknown_name
from algorithmic_efficiency.workload_spec import WorkloadSpec

# The name of each framework, which is also that of its extra, and the module that it is.
FRAMEWORKS = {"pytorch": "torch", "jax": "jax"}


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
    if name not in workloads():
        raise unknown_name("workload", name, workloads())
    return workloads()[name]


def workload_module(spec: WorkloadSpec, module: str) -> ModuleType:
    """One of the workload's `prepare`, `data`, `pytorch_model` and `jax_model`."""
    return importlib.import_module(f"algorithmic_efficiency.workloads.{spec.base}.{module}")


def algorithms() -> dict[str, Path]:
    """The folder of each bundled algorithm."""
    return _folders("submissions")


def backend_module(framework: str) -> ModuleType:
    """Imports the framework."""
    return importlib.import_module(f"algorithmic_efficiency.backends.{framework}.backend")


def scoring_module(module: str) -> ModuleType:
    return importlib.import_module(f"algorithmic_efficiency.scoring.{module}")
