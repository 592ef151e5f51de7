"""What an estimate needs from either framework's simulated device."""

import abc
import contextlib
import mmap
import sys
from typing import Any

from algorithmic_efficiency.backends.base import Backend

# Python 3.13 is the first to name MAP_NORESERVE.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


class SimulatedDevice(abc.ABC):
    """The first of a run's devices. It counts the bytes of arrays, and computes no large one.

    Such an array is an ordinary array of the CPU, over addresses to which nothing is ever written.
    So it takes no memory, and a submission can do with it whatever it would do on a real device.
    """

    backend: Backend

    def __init__(self) -> None:
        self._peak_bytes = 0

    def simulating(self) -> contextlib.AbstractContextManager[Any]:
        """Returns the context for the model and its steps. Batches are made outside it."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def live_bytes(self) -> int:
        """Returns the bytes of the arrays that exist now."""

    def importing(self) -> contextlib.AbstractContextManager[Any]:
        """Returns the context in which to import the submission, and to do all the rest."""
        return contextlib.nullcontext()

    def making_model(self) -> contextlib.AbstractContextManager[Any]:
        """Returns the context in which to call `init_model_fn`."""
        return contextlib.nullcontext()

    def watch(self, workload: Any) -> None:  # noqa: B027
        """Makes the workload refuse any use whose memory could not be counted."""

    def note(self, used_bytes: int) -> None:
        """Takes the bytes that are in use at this moment."""
        self._peak_bytes = max(self._peak_bytes, used_bytes)

    def take_peak_bytes(self) -> int:
        """Returns the peak since the last call."""
        peak, self._peak_bytes = max(self._peak_bytes, self.live_bytes()), 0
        return peak


def untouched_memory(size: int) -> mmap.mmap:
    """Returns zeros that take no memory until they are written, even if the machine has less."""
    return mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
