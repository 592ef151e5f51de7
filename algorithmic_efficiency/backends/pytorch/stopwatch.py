"""Adds up periods of a device's work, without ever making the host wait for the device."""

import collections
import time
from typing import Any

import torch


class Stopwatch:
    """For a CPU, whose work is done when the call returns."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._start: Any = None

    def start(self) -> None:
        self._start = time.perf_counter()

    def stop(self) -> None:
        self._seconds += time.perf_counter() - self._start

    def take_seconds(self) -> float:
        """Returns the sum of the periods since the last call. This may wait for the device."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds


class CudaStopwatch(Stopwatch):
    """Queues an event at both ends of a period, and reads them once the GPU has passed them."""

    def __init__(self) -> None:
        super().__init__()
        self._queued: collections.deque[tuple[Any, Any]] = collections.deque()

    def start(self) -> None:
        self._start = _record_event()

    def stop(self) -> None:
        self._queued.append((self._start, _record_event()))
        while self._queued and self._queued[0][1].query():
            self._add_oldest()

    def take_seconds(self) -> float:
        while self._queued:
            self._queued[0][1].synchronize()
            self._add_oldest()
        return super().take_seconds()

    def _add_oldest(self) -> None:
        start, end = self._queued.popleft()
        self._seconds += start.elapsed_time(end) / 1000


def _record_event() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event
