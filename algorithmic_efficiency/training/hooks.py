"""Hooks: the way to watch a run, or add to it, without changing the harness.

A hook is given each section of a run by name, and returns the function to call in its place.
`--profile`, `algoeff check` and the tests are hooks. Without one, a section costs nothing extra.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias, TypeVar, cast

Section: TypeAlias = Literal[
    # (source) -> Submission. The backend has started, and the submission is not yet imported.
    "load_submission",
    # The functions of these names, with their own arguments.
    "init_model_fn",
    "init_optimizer_state",
    "data_selection",
    "update_params",
    "prepare_for_eval",
    # () -> metrics, and () before each of its batches.
    "evaluation",
    "evaluation_batch",
    # (metrics) after each evaluation.
    "logging",
    # () wherever a checkpoint belongs.
    "checkpoint",
    # All the time that a trial's clock runs.
    "loop",
    # A whole trial, from restoring its checkpoint to writing its summary.
    "trial",
]
Hook: TypeAlias = Callable[[Section, Callable[..., Any]], Callable[..., Any]]

F = TypeVar("F", bound=Callable[..., Any])

_installed: list[Hook] = []


@contextlib.contextmanager
def installed(hook: Hook) -> Iterator[None]:
    """Applies `hook` to the runs and trials that start inside the block."""
    _installed.append(hook)
    try:
        yield
    finally:
        _installed.remove(hook)


def wrap(section: Section, function: F) -> F:
    """Returns what the installed hooks want called in place of `function`."""
    for hook in reversed(_installed):
        function = cast(F, hook(section, function))
    return function
