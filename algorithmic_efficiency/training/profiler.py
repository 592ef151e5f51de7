"""--profile: where a trial's time went, by function."""

import dataclasses
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from algorithmic_efficiency.io import terminal

P = ParamSpec("P")
R = TypeVar("R")


@dataclasses.dataclass
class _Section:
    calls: int = 0
    total_s: float = 0.0
    longest_s: float = 0.0


class Profiler:
    """Waits for the device after each timed call, so queued work counts where it was queued."""

    def __init__(self, enabled: bool, wait_for_device: Callable[[], None]) -> None:
        self._enabled = enabled
        self._wait_for_device = wait_for_device
        self._sections: dict[str, _Section] = {}

    def timed(self, name: str, function: Callable[P, R]) -> Callable[P, R]:
        if not self._enabled:
            return function
        section = self._sections.setdefault(name, _Section())

        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            start = time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                self._wait_for_device()
                spent = time.perf_counter() - start
                section.calls += 1
                section.total_s += spent
                section.longest_s = max(section.longest_s, spent)

        return wrapper

    def report(self) -> str:
        rows = [
            (name, s.calls, *(f"{t:.6f}" for t in (s.total_s, s.total_s / s.calls, s.longest_s)))
            for name, s in sorted(self._sections.items(), key=lambda item: -item[1].total_s)
            if s.calls
        ]
        return terminal.table(("section", "calls", "total (s)", "mean (s)", "longest (s)"), rows)
