"""A trial's clock. Every instant is charged to one account, so the accounts sum to wall time."""

import time
from typing import Literal

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.data.streams import InputQueue
from algorithmic_efficiency.training.progress import Progress

Account = Literal["submission", "evaluation", "logging"]


class Clock:
    """Adds to `progress.totals`. It starts at once, on the logging account."""

    def __init__(self, progress: Progress, backend: Backend, queue: InputQueue) -> None:
        self._progress, self._backend, self._queue = progress, backend, queue
        self._account: Account = "logging"
        backend.wait_for_device()
        self._since = time.perf_counter()

    def switch(self, account: Account) -> None:
        """Charges what follows to `account`, once every device and rank has finished its work.

        All ranks must call this together. Afterwards they all have rank 0's totals.
        """
        self._backend.wait_for_device()
        self._backend.gather(None)
        self.charge()
        self._account = account
        self._progress.totals = self._backend.gather(self._progress.totals)[0]

    def charge(self) -> None:
        """Brings this rank's totals up to date without waiting, as is needed after a failure."""
        now, totals = time.perf_counter(), self._progress.totals
        setattr(totals, self._account, getattr(totals, self._account) + now - self._since)
        self._since = now
        totals.input_wait += self._queue.waited_s
        self._queue.waited_s = 0.0

    def submission_s(self) -> float:
        """Returns the submission's time so far. It waits for nothing, so it can lag the device."""
        if self._account != "submission":
            return self._progress.totals.submission
        return self._progress.totals.submission + time.perf_counter() - self._since
