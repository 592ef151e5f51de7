"""A trial's clock. Every instant is charged to one account, so the accounts sum to wall time."""

import collections
import contextlib
import time
from collections.abc import Iterator
from typing import Literal

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.data.streams import InputQueue
from algorithmic_efficiency.training.machine_load import LoadMeter
from algorithmic_efficiency.training.progress import Progress

Account = Literal["submission", "evaluation", "logging"]


class Clock:
    """Adds to `progress.totals`. It starts at once, on the logging account."""

    def __init__(
        self, progress: Progress, backend: Backend, queue: InputQueue, load: LoadMeter
    ) -> None:
        self._progress, self._backend, self._queue, self._load = progress, backend, queue, load
        self._account: Account = "logging"
        # The start and end of the latest periods on the submission's account.
        self._charged: collections.deque[tuple[float, float]] = collections.deque(maxlen=16)
        # The same for the times at which the process was not running, until they are counted.
        self._suspensions: collections.deque[tuple[float, float]] = collections.deque()
        # Rank 0's time of day at the last switch, and at the end of the last evaluation.
        self.time_of_day, self.end_of_last_evaluation = time.time(), 0.0
        backend.wait_for_device()
        self._since = time.perf_counter()

    @property
    def is_charging_submission(self) -> bool:
        return self._account == "submission"

    def switch(self, account: Account) -> None:
        """Charges what follows to `account`, once every device and rank has finished its work.

        All ranks must call this together. Afterwards they all have rank 0's times.
        """
        progress, previous = self._progress, self._account
        self._backend.wait_for_device()
        self._backend.gather(None)
        self.charge()
        if (previous == "submission") != (account == "submission"):
            # Asking the system takes a moment, which is not the submission's.
            self._account = "logging"
            self._load.end_period(progress.totals, was_on_the_clock=previous == "submission")
            self.charge()
        self._account = account
        every_rank = self._backend.gather((progress.totals, time.time()))
        progress.totals, self.time_of_day = every_rank[0]
        progress.totals.take_worst_of([totals for totals, _ in every_rank])
        if previous == "evaluation":
            self.end_of_last_evaluation = self.time_of_day

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Charges a block inside a step to logging. It waits for the device, but for no rank."""
        self._backend.wait_for_device()
        self.charge()
        self._account = "logging"
        self._load.end_period(self._progress.totals, was_on_the_clock=True)
        try:
            yield
        finally:
            self._load.end_period(self._progress.totals, was_on_the_clock=False)
            self.charge()
            self._account = "submission"

    def charge(self) -> None:
        """Brings this rank's totals up to date without waiting, as is needed after a failure."""
        now, totals = time.perf_counter(), self._progress.totals
        setattr(totals, self._account, getattr(totals, self._account) + now - self._since)
        compiling_s = min(self._backend.take_compilation_s(), now - self._since)
        if self._account == "submission":
            totals.submission -= compiling_s
            totals.logging += compiling_s
            self._charged.append((self._since, now))
        self._since = now
        totals.input_wait += self._queue.waited_s
        self._queue.waited_s = 0.0
        while self._suspensions:
            start, end = self._suspensions.popleft()
            totals.suspended += sum(max(0, min(end, b) - max(start, a)) for a, b in self._charged)

    def note_suspension(self, start: float, end: float) -> None:
        """Takes, from any thread, two readings of `perf_counter` between which nothing ran."""
        self._suspensions.append((start, end))

    def submission_s(self) -> float:
        """Returns the submission's time so far. It waits for nothing, so it can lag the device."""
        if self._account != "submission":
            return self._progress.totals.submission
        return self._progress.totals.submission + time.perf_counter() - self._since
