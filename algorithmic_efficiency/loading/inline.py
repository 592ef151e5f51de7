"""Submissions that are Python objects and have no file, such as those of a notebook's cell."""

import dataclasses
import functools
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any, Self

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import inline_code, signatures
from algorithmic_efficiency.loading.inline_code import InlineCode


@dataclasses.dataclass(frozen=True)
class InlineSubmission:
    name: str
    code: InlineCode
    # Returns the submission's functions by their names.
    functions: Callable[[], Mapping[str, Any]]
    # If so, the only function is "optimizer": a class, or a function that returns an optimizer.
    is_optimizer: bool = False

    @classmethod
    def of(cls, holder: Any, name: str | None = None) -> Self:
        """Collects the submission functions of a dict such as `globals()`, a class or an object."""
        members = holder if isinstance(holder, Mapping) else None
        found = {
            function: getattr(holder, function, None) if members is None else members.get(function)
            for function in signatures.PARAMETERS
        }
        functions = {key: value for key, value in found.items() if value is not None}
        if not functions:
            raise InputError(
                f"{holder!r:.100} is not a submission. Give a name, a path, an optimizer's class, "
                "or a dict, class or object that has update_params and the other submission "
                "functions."
            )
        name = name or getattr(holder, "__name__", "").strip("_") or "submission"
        return cls(name, inline_code.examine(functions, also_runs_in=__file__), lambda: functions)

    @classmethod
    def of_optimizer(cls, constructor: Any, name: str | None = None) -> Self:
        """Takes an optimizer's class, or a function that returns an optimizer."""
        name = name or getattr(constructor, "func", constructor).__name__.strip("<_>")
        functions = {"optimizer": constructor}
        code = inline_code.examine(functions, also_runs_in=__file__)
        return cls(name, code, lambda: functions, is_optimizer=True)

    def for_other_processes(self) -> Self:
        """Returns a copy that can be pickled, with the functions as they are at this moment."""
        import cloudpickle

        try:
            pickled = cloudpickle.dumps(self.functions())
        except Exception as error:
            raise InputError(
                f"{self.name} cannot be sent to the processes of its trials ({error}). Make that "
                "object inside the function that uses it, or put the submission in a file."
            ) from None
        path = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100
        return dataclasses.replace(self, functions=functools.partial(_unpickle, pickled, path))

    def __str__(self) -> str:
        return self.name


def _unpickle(pickled: bytes, path: list[str]) -> Mapping[str, Any]:
    # The functions may use modules that only the notebook's path leads to.
    sys.path.extend(folder for folder in path if folder not in sys.path)
    return pickle.loads(pickled)
