"""Running a Flax model's layers without keeping their activations, for --micro_batches."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn

from algorithmic_efficiency.backends import micro_batches

# The number of micro-batches, and that of the devices which the arrays span.
_division = contextvars.ContextVar("division", default=(1, 1))


@contextlib.contextmanager
def dividing_layers(count: int, devices: int) -> Iterator[None]:
    """Makes `in_parts` use `count` parts inside the block."""
    token = _division.set((count, devices))
    try:
        yield
    finally:
        _division.reset(token)


def is_on() -> bool:
    """Returns whether the model that is being traced should save memory by recomputing."""
    return _division.get()[0] > 1


def in_parts(module: nn.Module, function: Callable[..., Any], *arrays: Any) -> Any:
    """Returns `function(module, *arrays)`, for a function that treats each example by itself.

    A model whose batch norm spans the micro-batches calls its other layers through this. They then
    run on one micro-batch at a time, and keep only their inputs. The function must make its layers
    itself, and use the module that it is given.
    """
    count, devices = _division.get()
    if count == 1:
        return function(module, *arrays)

    def step(inner: nn.Module, _: None, parts: Any) -> tuple[None, Any]:
        return None, function(inner, *parts)

    scan = nn.scan(
        nn.remat(step, prevent_cse=False),
        variable_broadcast="params",
        split_rngs={"dropout": True},
        check_constancy_invariants=False,
    )
    _, outputs = scan(module, None, micro_batches.stack(arrays, count, devices))
    return micro_batches.unstack(outputs, devices)
