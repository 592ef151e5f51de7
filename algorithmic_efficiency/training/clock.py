"""The ledger of a trial's time. Every instant belongs to one account, so they sum to wall time."""

import dataclasses
import time
from typing import Literal

Account = Literal["submission", "evaluation", "logging"]


@dataclasses.dataclass
class Totals:
    submission: float = 0.0
    evaluation: float = 0.0
    logging: float = 0.0
    # The part of `submission` that went on waiting for batches.
    input_wait: float = 0.0

    @property
    def wall(self) -> float:
        return self.submission + self.evaluation + self.logging


class Clock:
    """Charges elapsed time to the open account. The caller waits for the device before a switch."""

    def __init__(self, totals: Totals) -> None:
        # As of the last switch.
        self.totals = totals
        self._account: Account = "logging"
        self._since = time.perf_counter()

    def switch(self, account: Account) -> None:
        now = time.perf_counter()
        spent = getattr(self.totals, self._account) + now - self._since
        setattr(self.totals, self._account, spent)
        self._account, self._since = account, now

    def submission_s(self) -> float:
        if self._account != "submission":
            return self.totals.submission
        return self.totals.submission + time.perf_counter() - self._since
