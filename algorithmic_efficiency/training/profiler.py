"""--profile: where a trial's time went, by function."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.results.summary import Summary
from algorithmic_efficiency.training import hooks
from algorithmic_efficiency.training.context import RunContext
from algorithmic_efficiency.training.hooks import Section

# These contain other sections or lie inside one, so their time would be counted twice.
_NOT_TIMED = ("trial", "loop", "evaluation_batch")

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def profiling(context: RunContext, folder: Path, summary: Summary) -> Iterator[None]:
    """With --profile, times the trial that runs in the block, and saves the table in its folder."""
    if not context.config.profile:
        yield
        return
    profiler, launch = Profiler(context.backend.wait_for_device), summary.launches
    try:
        with hooks.installed(profiler):
            yield
    finally:
        if context.backend.reports and summary.launches > launch and folder.is_dir():
            (folder / f"profile_{launch}.txt").write_text(profiler.report() + "\n")
            _log.info("Profile of trial %d:\n%s", summary.trial, profiler.report())


@dataclasses.dataclass
class _Timings:
    calls: int = 0
    total_s: float = 0.0
    longest_s: float = 0.0


class Profiler:
    """A hook that times each call. It waits for the device, so queued work counts for its call."""

    def __init__(self, wait_for_device: Callable[[], None]) -> None:
        self._wait_for_device = wait_for_device
        self._timings: dict[str, _Timings] = {}

    def __call__(self, section: Section, function: Callable[..., Any]) -> Callable[..., Any]:
        if section in _NOT_TIMED:
            return function
        timings = self._timings.setdefault(section, _Timings())

        def timed(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                self._wait_for_device()
                spent = time.perf_counter() - start
                timings.calls += 1
                timings.total_s += spent
                timings.longest_s = max(timings.longest_s, spent)

        return timed

    def report(self) -> str:
        """Returns a table of the sections, the costliest first."""
        rows = [
            (name, t.calls, *(f"{s:.6f}" for s in (t.total_s, t.total_s / t.calls, t.longest_s)))
            for name, t in sorted(self._timings.items(), key=lambda item: -item[1].total_s)
            if t.calls
        ]
        return terminal.table(("section", "calls", "total (s)", "mean (s)", "longest (s)"), rows)
