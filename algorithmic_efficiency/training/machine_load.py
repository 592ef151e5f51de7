"""Noticing when a trial's seconds say less about its algorithm than about the machine.

That is so when the process was suspended, when it had to wait for a core, and when threads of the
submission worked while its clock was stopped.
"""

import contextlib
import os
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from algorithmic_efficiency.training.progress import Totals

# Each is reported once it is above both of its limits: seconds, and a share of the score.
_SUSPENDED_LIMITS = 1.0, 0.0
_STARVED_LIMITS = 1.0, 0.2
_OFF_CLOCK_LIMITS = 0.1, 0.01
# The threads that the harness and its libraries start while a trial runs begin with these names.
_HARNESS_THREADS = ("prefetch", "input", "progress", "monitor", "tqdm")


class _Sample(NamedTuple):
    wall_s: float
    cpu_s: float
    # By thread id: how long it has been ready to run without getting a core.
    waited_s: dict[str, float]
    # The ids of the submission's threads. If it has any, also the CPU time of every thread.
    submissions_threads: frozenset[int]
    cpu_s_by_thread: dict[int, float]


class LoadMeter:
    """Adds to the totals what the system says about each period of the clock.

    Args:
        other_threads: Threads that are not the submission's, such as those older than its import.
    """

    def __init__(self, other_threads: set[threading.Thread]) -> None:
        self._other_threads = other_threads
        self._last = self._sample()

    def end_period(self, totals: Totals, was_on_the_clock: bool) -> None:
        start, end = self._last, self._sample()
        self._last = end
        cpu_s = end.cpu_s - start.cpu_s
        if was_on_the_clock:
            totals.submission_cpu += cpu_s
            waits = (s - start.waited_s.get(thread, 0) for thread, s in end.waited_s.items())
            # Threads that wait for each other on cores that are all busy with them are not starved.
            unused_s = _core_count() * (end.wall_s - start.wall_s) - cpu_s
            totals.starved += max(0, min(max(waits, default=0), unused_s))
        elif start.submissions_threads:
            spent = {
                thread: seconds - start.cpu_s_by_thread.get(thread, 0)
                for thread, seconds in end.cpu_s_by_thread.items()
            }
            totals.off_clock_cpu += sum(spent.get(thread, 0) for thread in end.submissions_threads)
            if start.submissions_threads - end.submissions_threads:
                # The time of a thread that has ended is only in the process's total.
                totals.off_clock_cpu += max(0, cpu_s - sum(spent.values()))

    def _sample(self) -> _Sample:
        theirs = frozenset(
            thread.native_id or 0
            for thread in threading.enumerate()
            if thread not in self._other_threads and not thread.name.startswith(_HARNESS_THREADS)
        )
        is_needed = theirs or (hasattr(self, "_last") and self._last.submissions_threads)
        threads = psutil.Process().threads() if is_needed else []
        by_thread = {thread.id: thread.user_time + thread.system_time for thread in threads}
        return _Sample(time.perf_counter(), time.process_time(), _waits(), theirs, by_thread)


def _waits() -> dict[str, float]:
    """Returns each thread's time in the scheduler's queue. Only Linux says."""
    waits = {}
    with contextlib.suppress(OSError):
        for task in Path("/proc/self/task").iterdir():
            with contextlib.suppress(OSError, IndexError):
                waits[task.name] = int((task / "schedstat").read_bytes().split()[1]) / 1e9
    return waits


def _core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def doubts_about(totals: Totals) -> list[str]:
    """Returns a sentence for each reason to distrust the trial's seconds."""

    def exceeds(seconds: float, limits: tuple[float, float]) -> bool:
        return seconds > max(limits[0], limits[1] * totals.submission)

    of_score = f"of its {totals.submission:.1f} s on the clock"
    doubts = []
    if exceeds(totals.suspended, _SUSPENDED_LIMITS):
        doubts.append(f"The trial was suspended for {totals.suspended:.1f} {of_score}.")
    if exceeds(totals.starved, _STARVED_LIMITS):
        doubts.append(f"The trial waited for a free CPU core for {totals.starved:.1f} {of_score}.")
    if exceeds(totals.off_clock_cpu, _OFF_CLOCK_LIMITS):
        doubts.append(
            f"Threads of the submission used {totals.off_clock_cpu:.1f} s of CPU time while its "
            "clock was stopped, and that is not in its score."
        )
    return doubts
