"""Noticing what the rules forbid. This catches mistakes, and is no barrier to a cheat."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from algorithmic_efficiency import spec
from algorithmic_efficiency.data.store import MANIFEST

_HELD_OUT = ("validation", "test")
_EVALUATING = "Only the harness evaluates: read eval_results."
_DATA = "Train on what input_queue gives."
_FORBIDDEN = {
    "init_model_fn": "Train the model that you are given, or copy it.",
    "eval_model": _EVALUATING,
    "eval_outputs": _EVALUATING,
    # Only the official workloads have this one.
    "_build_input_queue": _DATA,
    "pipeline": _DATA,
}
_PRIVATE = "It is private: use only what spec.Workload lists."
_KEEP = "The workload is fixed: keep your own values and functions in the optimizer state."
# Python keeps these up to date by itself.
_BOOKKEEPING = ("_abc_impl", "__slotnames__", "__annotations__")


class Guard:
    def __init__(self, workload_class: type, report: Callable[[str], None]) -> None:
        """Make this before importing the submission, since the import may change the classes."""
        self._report = report
        classes = workload_class.__mro__[:-1]
        self._members: dict[Any, dict[str, Any]] = {kind: dict(vars(kind)) for kind in classes}
        sys.addaudithook(self._audit)

    def stand_in(self, workload: Any) -> Any:
        """Returns the proxy that the submission gets. The workload's own calls bypass it."""
        report = self._report
        self._watch_data(workload.pipeline)

        class StandIn:
            def __getattr__(self, name: str) -> Any:
                if name in _FORBIDDEN:
                    report(f"It uses workload.{name}. {_FORBIDDEN[name]}")
                value = getattr(workload, name)
                if name[0] == "_" and not name.startswith("__") and name not in _FORBIDDEN:
                    report(f"It uses workload.{name}. {_PRIVATE}")
                return value

            def __setattr__(self, name: str, value: Any) -> None:
                report(f"It sets workload.{name}. {_KEEP}")
                setattr(workload, name, value)

            def __delattr__(self, name: str) -> None:
                report(f"It deletes workload.{name}. {_KEEP}")
                delattr(workload, name)

        spec.Workload.register(StandIn)
        self._members[StandIn] = dict(vars(StandIn))
        stand_in = StandIn()
        self._members[stand_in] = {}
        return stand_in

    def compare(self) -> None:
        """Reports changes that no attribute hook sees, such as those to a class."""
        for owner, before in self._members.items():
            now = vars(owner)
            for name in sorted(now.keys() | before.keys()):
                if now.get(name) is not before.get(name) and name not in _BOOKKEEPING:
                    self._report(f"It changes {name} of the workload. {_KEEP}")

    def _watch_data(self, pipeline: Any) -> None:
        def watched(read: Callable[..., Any]) -> Callable[..., Any]:
            def watched_read(name: str, *arguments: Any, **options: Any) -> Any:
                self._reads(name.partition("/")[0])
                return read(name, *arguments, **options)

            return watched_read

        pipeline.assemble = watched(pipeline.assemble)
        pipeline.prepared.array = watched(pipeline.prepared.array)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            folder = Path(os.fsdecode(arguments[0])).parent
            if folder.name in _HELD_OUT and os.path.isfile(folder.parent / MANIFEST):  # noqa: PTH113
                self._reads(folder.name)

    def _reads(self, split: str) -> None:
        if split in _HELD_OUT:
            self._report(f"It reads the {split} data. {_DATA}")
