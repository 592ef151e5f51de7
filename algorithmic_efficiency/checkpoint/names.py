"""The names under which checkpoints record classes and functions, and whose code they are."""

import functools
import sys
import types
from pathlib import Path
from typing import Any

# Objects from these packages are taken to hold no training state, unless `containers` knows them.
_LIBRARIES = sys.stdlib_module_names | {"absl", "flax", "jax", "jaxlib", "numpy", "optax", "torch"}

_RESNET = "algorithmic_efficiency.workloads._resnet.pytorch_model"
_WMT = "algorithmic_efficiency.workloads.wmt.pytorch_model"
# The classes of layers in release 0.1, and now. An optimizer's state may refer to a model's layers.
_REPLACED_CLASSES = {
    (f"{_RESNET}:_BatchNorm", f"{_RESNET}:BatchNorm2d"),
    (f"{_RESNET}:_SameConvolution", "torch.nn.modules.conv:Conv2d"),
    ("torch.nn.modules.container:ModuleDict", f"{_WMT}:_Nested"),
    ("torch.nn.modules.module:Module", f"{_WMT}:_Stack"),
}


def is_same_class(saved: str, present: str) -> bool:
    """Returns whether an object of the class named `present` can take one saved as `saved`."""
    return saved == present or (saved, present) in _REPLACED_CLASSES


def is_definition(value: Any) -> bool:
    """Returns whether `value` is a class or a function."""
    return isinstance(value, type | types.FunctionType)


def name_of(value: Any) -> str:
    """Returns `module:qualname` of a class or a function, or else of the value's class."""
    definition = value if is_definition(value) else type(value)
    return f"{definition.__module__}:{definition.__qualname__}"


def find(name: str) -> Any:
    """Returns the class or function of that name in the loaded modules. Imports nothing."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def find_in_submission(name: str, submission_package: str) -> Any:
    """Returns the class or function of that name if the submission defines it, and else None."""
    module = name.partition(":")[0]
    file = Path(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "")
    # A file in the submission's folder may have been imported under another name.
    is_in_folder = is_user_code(module) and any(
        file.is_relative_to(folder) and "site-packages" not in file.relative_to(folder).parts
        for folder in getattr(sys.modules.get(submission_package), "__path__", ())
    )
    is_in_package = name.startswith(
        (f"{submission_package}.", "algorithmic_efficiency.submissions.")
    )
    found = find(name) if is_in_folder or is_in_package else None
    # The names differ for something that the file has only imported.
    return found if name_of(found) == name else None


@functools.lru_cache(maxsize=1024)
def packages_of(kind: type) -> frozenset[str]:
    """Returns the third-party packages that define a class and its bases."""
    tops = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    return frozenset(filter(is_user_code, tops))


def is_user_code(module: str | None) -> bool:
    """Returns whether a module belongs to a submission, or to a third-party package it uses."""
    top, _, rest = (module or "builtins").partition(".")
    if top == "algorithmic_efficiency":
        return rest.startswith("submissions.")
    return top not in _LIBRARIES
