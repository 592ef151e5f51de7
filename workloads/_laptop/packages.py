"""Finds the data that a pip package ships, without importing the package."""

import importlib.util
from pathlib import Path

from algorithmic_efficiency.errors import InputError, require_extra


def shipped(workload: str, module: str, path: str, requirement: str) -> Path:
    """Returns a file or folder inside `module`, which `requirement` is known to have."""
    require_extra("laptop", f"Making {workload}", module)
    found = importlib.util.find_spec(module)
    for folder in (found and found.submodule_search_locations) or ():
        if (data := Path(folder, path)).exists():
            return data
    raise InputError(
        f"Making {workload} needs {module}/{path}, which the installed {module} lacks. "
        f"Run: pip install {requirement}"
    )
