"""A thread beside the timed loop, which notices a suspended process and a hung trial."""

import contextlib
import faulthandler
import logging
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from algorithmic_efficiency.rules import Budget
from algorithmic_efficiency.training.clock import Clock
from algorithmic_efficiency.training.progress import Progress

_TICK_S = 0.5
# A tick that is later than this, with no CPU time used meanwhile, means that nothing was running.
_SUSPENSION_S = 1.0
# A call of the submission may run past a budget in seconds by the larger of these.
_GRACE_S, _GRACE_SHARE = 10, 0.01
# How long a hung call gets to react to the signal, and another rank to record the trial.
_REACTION_S = 5
# After this much more, a call that has not even let this thread run is ended by other means.
_LAST_RESORT_S = 60
# Nothing else uses it, and it does no harm if it arrives late.
_WAKE_UP = signal.SIGURG

_log = logging.getLogger(__name__)

# Set by a command or a trial's process, which may be ended. A notebook's must live on.
may_end_process = False


class HungError(BaseException):
    """Raised inside a hung call of the submission. `except Exception` does not catch it."""


class Monitor:
    """Watches one trial.

    Args:
        clock: The trial's clock.
        progress: Gets the time for which the process was suspended.
        budget: With one in seconds, a call that runs well past its end counts as hung.
        timeout_s: With one in steps, a call that takes this long counts as hung.
        is_only_rank: Other ranks may be waiting for a hung one, so then all processes must end.
        record_hang: Finishes the trial's summary, from this thread, if the call cannot be ended.
    """

    def __init__(
        self,
        clock: Clock,
        progress: Progress,
        budget: Budget,
        *,
        timeout_s: float,
        is_only_rank: bool,
        record_hang: Callable[[], None],
    ) -> None:
        self._clock, self._progress, self._record_hang = clock, progress, record_hang
        self._deadline_s = budget.seconds + max(_GRACE_S, _GRACE_SHARE * budget.seconds)
        self._timeout_s = timeout_s if budget.counts_steps else math.inf
        self._training_thread = threading.current_thread()
        self._can_interrupt = is_only_rank and self._training_thread is threading.main_thread()
        self._is_only_rank = is_only_rank
        self._done = threading.Event()
        self._is_hung = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watches the block, in which HungError may be raised."""
        previous = signal.signal(_WAKE_UP, self._raise_if_hung) if self._can_interrupt else None
        thread = threading.Thread(target=self._watch, name="monitor", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._is_hung = False
            self._done.set()
            thread.join()
            if self._can_interrupt:
                signal.signal(_WAKE_UP, previous or signal.SIG_DFL)

    def _raise_if_hung(self, _number: int, _frame: Any) -> None:
        if self._is_hung:
            raise HungError

    def _watch(self) -> None:
        clock, progress = self._clock, self._progress
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        step, in_this_step_s = progress.global_step, 0.0
        has_backstop = may_end_process and math.isfinite(self._deadline_s)
        if has_backstop:
            self._set_backstop()
        while True:
            # A last tick at the end counts a suspension that has only just ended.
            is_done = self._done.wait(_TICK_S)
            last_wall_s, last_cpu_s = wall_s, cpu_s
            wall_s, cpu_s = time.perf_counter(), time.process_time()
            # A native call that holds the interpreter delays the tick too, but it uses the CPU.
            stopped_s = wall_s - last_wall_s - _TICK_S - (cpu_s - last_cpu_s)
            stopped_s = stopped_s if stopped_s > _SUSPENSION_S else 0
            if stopped_s:
                clock.note_suspension(wall_s - stopped_s, wall_s)
            if progress.global_step != step or not clock.is_charging_submission:
                step, in_this_step_s = progress.global_step, 0.0
            else:
                in_this_step_s += wall_s - last_wall_s - stopped_s
            if has_backstop:
                self._set_backstop()
            if is_done:
                break
            if in_this_step_s > self._timeout_s:
                self._end_hung_call(f"has taken {self._timeout_s:g} s (--hang_timeout)")
                break
            if in_this_step_s > 0 and clock.submission_s() > self._deadline_s:
                self._end_hung_call(f"is still running at {self._deadline_s:g} s, past the budget")
                break
        if has_backstop:
            faulthandler.cancel_dump_traceback_later()

    def _set_backstop(self) -> None:
        """This thread cannot act while native code holds the interpreter, but that timer can."""
        left_s = max(self._deadline_s - self._clock.submission_s(), 0)
        faulthandler.dump_traceback_later(left_s + _LAST_RESORT_S, exit=True, file=2)

    def _end_hung_call(self, problem: str) -> None:
        frame = sys._current_frames().get(self._training_thread.ident or 0)
        _log.error(
            "The trial hangs, and ends here: a call of the submission after step %d %s. "
            "It is at:\n%s",
            self._progress.global_step,
            problem,
            "".join(traceback.format_stack(frame)).rstrip(),
        )
        self._is_hung = True
        if self._can_interrupt:
            signal.pthread_kill(self._training_thread.ident or 0, _WAKE_UP)
            if self._done.wait(_REACTION_S):
                return
        self._clock.charge()
        self._record_hang()
        # The wait lets the rank that reports record the trial before it hears of this one's end.
        if (may_end_process or not self._is_only_rank) and not self._done.wait(_REACTION_S):
            sys.stdout.flush()
            os._exit(1)
