"""What a trial's algorithm costs besides its seconds: its state, its peak memory and its update."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.checkpoint import containers
from algorithmic_efficiency.results.summary import Summary

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Costs:
    """One launch's figures on one rank. Each is None where it is unknown."""

    optimizer_state_bytes: int | None
    peak_memory_bytes: int | None
    # The optimizer's seconds, and the seconds on the clock of which they are a part.
    optimizer_s: float | None
    timed_s: float


def add_to_summary(summary: Summary, ranks: list[Costs], earlier_s: float) -> None:
    """Records the costliest rank's figures, together with those of the earlier launches.

    Args:
        summary: The trial's summary, as the earlier launches left it.
        ranks: This launch's figures.
        earlier_s: The seconds on the clock before this launch.
    """

    def largest(values: Iterable[Any]) -> Any:
        return max((value for value in values if value is not None), default=None)

    summary.optimizer_state_bytes = largest(rank.optimizer_state_bytes for rank in ranks)
    peaks = [summary.peak_memory_bytes, *(rank.peak_memory_bytes for rank in ranks)]
    summary.peak_memory_bytes = largest(peaks)
    optimizer_s, timed_s = largest(rank.optimizer_s for rank in ranks), ranks[0].timed_s
    if optimizer_s is not None and timed_s > 0:
        if summary.optimizer_share is not None:
            optimizer_s += summary.optimizer_share * earlier_s
            timed_s += earlier_s
        summary.optimizer_share = optimizer_s / timed_s


class PeakMemory:
    """Measures the peak from the moment at which it is made."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._earlier = 0 if backend.reset_peak_memory() else backend.peak_memory_bytes() or 0

    def read(self) -> int | None:
        """Returns the bytes, or None if an earlier peak that cannot be reset hides this one."""
        peak = self._backend.peak_memory_bytes()
        return peak if peak is not None and peak > self._earlier else None


def state_bytes(state: Any, backend: Backend, *, model: Any, ignored: Iterable[Any]) -> int | None:
    """Returns the bytes of the arrays in an optimizer state. Shared memory is counted once.

    Args:
        state: Anything that a checkpoint can look into.
        backend: Says what each array holds on one device.
        model: The parameters, gradients and model state, which `state` may refer to for free.
        ignored: Objects that are not looked into.
    """
    # Holding the objects stops Python from reusing their ids.
    seen = {id(value): value for value in ignored}
    try:
        of_model = dict(_blocks(model, backend, seen))
        own = dict(_blocks(state, backend, seen))
    except Exception:
        # A submission's own `state_dict` may fail, and that must not cost the trial its result.
        _log.warning("The size of the optimizer state could not be measured.", exc_info=True)
        return None
    return sum(size for block, size in own.items() if block not in of_model)


def _blocks(root: Any, backend: Backend, seen: dict[int, Any]) -> Iterator[tuple[int, int]]:
    """Yields an identifier and the size of the memory behind each array that is not yet `seen`."""
    waiting = [root]
    while waiting:
        value = waiting.pop()
        if isinstance(value, int | float | str | None) or id(value) in seen:
            continue
        seen[id(value)] = value
        if backend.is_array(value):
            yield from backend.memory_blocks(value)
        elif isinstance(value, np.ndarray):
            if isinstance(value.base, np.ndarray) or backend.is_array(value.base):
                waiting.append(value.base)
            else:
                yield id(value), value.nbytes
        elif parts := containers.flatten(value, backend):
            waiting.extend(child for _, child in parts.items)
