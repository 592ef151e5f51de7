"""Sharing compiled programs between runs, for --compilation_cache.

JAX's cache serves a run only if its program is the very same, and a learning rate is usually a
constant of the program. So `jit` here turns the optimizer's constants into arguments.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jax.extend import core

from algorithmic_efficiency.backends.jax import sharding

# Tracing, lowering, and compiling or reading the cache.
_EVENT_PREFIX = "/jax/core/compile/"
_SCOPE = "hyperparameters"
_DTYPES = (np.float32, np.int32)
# With a limit, JAX locks the folder while it reads or writes a program.
_CACHE_LIMIT_BYTES = 2**34


class _Timer:
    """Collects the time that the thread which made it spends in JAX's compiler."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._spans: list[tuple[float, float]] = []

    def note(self, event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith(_EVENT_PREFIX) and threading.get_ident() == self._thread:
            # A span is reported after those that are nested in it.
            while self._spans and self._spans[-1][0] >= start_time:
                self._spans.pop()
            self._spans.append((start_time, end_time))

    def take_seconds(self) -> float:
        spans, self._spans = self._spans, []
        return sum(end - start for start, end in spans)


# Has one member while programs are shared.
_timers: list[_Timer] = []


def take_seconds() -> float:
    """Returns the seconds spent compiling since the last call, or 0 unless programs are shared."""
    return sum(timer.take_seconds() for timer in _timers)


@contextlib.contextmanager
def shared_in(folder: Path) -> Iterator[None]:
    """Keeps compiled programs in `folder` during the block."""
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": _CACHE_LIMIT_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before, timer = {name: getattr(jax.config, name) for name in settings}, _Timer()
    _configure(settings)
    jax.monitoring.register_event_time_span_listener(timer.note)
    _timers.append(timer)
    try:
        yield
    finally:
        _timers.remove(timer)
        jax.monitoring.unregister_event_time_span_listener(timer.note)
        _configure(before)


def _configure(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def depends_on_hyperparameters() -> contextlib.AbstractContextManager[Any]:
    """Marks the part of a function in which `jit` may turn constants into arguments."""
    return jax.named_scope(_SCOPE)


def jit(
    function: Callable[..., Any], *, in_shardings: tuple[Any, ...], **options: Any
) -> Callable[..., Any]:
    """Returns `jax.jit(function, ...)`, or while programs are shared an equivalent of it.

    The two can differ by rounding, since XLA simplifies arithmetic on constants.
    """
    plain = jax.jit(function, in_shardings=in_shardings, **options)
    if not _timers:
        return plain
    started: list[Callable[..., Any]] = []

    def call(*arguments: Any) -> Any:
        if not started:
            numbers = _numbers(plain.trace(*arguments).jaxpr)[0]

            def step(*given: Any) -> Any:
                return _evaluate(plain.trace(*given[:-1]), numbers, given[:-1], given[-1])

            replicated = sharding.replicated()
            compiled = jax.jit(step, in_shardings=(*in_shardings, replicated), **options)
            on_device = jax.device_put(numbers, replicated)
            started.append(lambda *given: compiled(*given, on_device))
        return started[0](*arguments)

    return call


# For an equation's position and one of its operands': the array of `_numbers`, and the index in it.
_Places = dict[tuple[int, int], tuple[int, int]]


def _numbers(closed: Any) -> tuple[list[np.ndarray], _Places]:
    """Returns the marked constants as an array of each type, and where each is used."""
    found: list[dict[Any, int]] = [{} for _ in _DTYPES]
    places: _Places = {}
    for position, equation in enumerate(closed.jaxpr.eqns):
        if _SCOPE not in str(equation.source_info.name_stack):
            continue
        for operand, atom in enumerate(equation.invars):
            aval = atom.aval
            if isinstance(atom, core.Literal) and not aval.shape and aval.dtype in _DTYPES:
                kind = _DTYPES.index(aval.dtype)
                # One line of code applies the same number to every parameter. The line belongs to
                # the key, so that the program stays the same if two hyperparameters are equal.
                key = _DTYPES[kind](atom.val).tobytes(), equation.source_info.traceback, operand
                places[position, operand] = kind, found[kind].setdefault(key, len(found[kind]))
    arrays = [
        np.frombuffer(b"".join(key[0] for key in keys), dtype)
        for keys, dtype in zip(found, _DTYPES, strict=True)
    ]
    return arrays, places


def _evaluate(traced: Any, expected: list[np.ndarray], arguments: Any, numbers: Any) -> Any:
    """Applies the traced function to `arguments`, with `numbers` for its marked constants."""
    closed, inputs = traced.jaxpr, jax.tree.leaves(arguments)
    own, places = _numbers(closed)
    # Batches of another shape may be traced with other constants, which then stay constants.
    if [array.tobytes() for array in own] == [array.tobytes() for array in expected]:
        variables: dict[tuple[int, int], Any] = {}
        equations = list(closed.jaxpr.eqns)
        for (position, operand), place in places.items():
            operands = list(equations[position].invars)
            operands[operand] = variables.setdefault(place, core.Var(operands[operand].aval))
            equations[position] = equations[position].replace(invars=operands)
        jaxpr = closed.jaxpr.replace(
            invars=[*closed.jaxpr.invars, *variables.values()],
            eqns=equations,
            debug_info=closed.jaxpr.debug_info.with_unknown_names(),
        )
        closed = core.ClosedJaxpr(jaxpr, closed.consts)
        inputs += [numbers[kind][index] for kind, index in variables]
    outputs = core.jaxpr_as_fun(closed)(*inputs)
    return jax.tree.unflatten(jax.tree.structure(traced.out_info), outputs)
