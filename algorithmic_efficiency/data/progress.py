"""Shows progress as a bar on a terminal, and as an occasional log line elsewhere."""

import logging
import sys
import threading
import time
from typing import Self

from algorithmic_efficiency.io import terminal

_log = logging.getLogger(__name__)


class ProgressBar:
    """A context manager that shows how far some work has come. Quick work shows nothing.

    Args:
        label: The text beside the bar.
        total: The amount of work, or None if that is unknown.
        unit: "B" for bytes, or a plural noun.
        done: The amount that is already done.
        line_period_s: The time between log lines, where there is no terminal.
    """

    def __init__(
        self, label: str, total: int | None, unit: str, done: int = 0, line_period_s: float = 5.0
    ) -> None:
        self._line_period_s = line_period_s
        self._label, self._total, self._unit, self._done = label, total, unit, done
        self._last_line = time.monotonic()
        self._lock = threading.Lock()
        self._bar = None
        if sys.stderr.isatty() and not terminal.is_quiet():
            from tqdm import tqdm

            self._bar = tqdm(
                desc=label,
                total=total,
                initial=done,
                unit=unit if unit == "B" else f" {unit}",
                unit_scale=True,
                leave=False,
                delay=0.3,
            )

    def advance(self, amount: int = 1) -> None:
        """Counts `amount` more as done. Any thread may call this."""
        with self._lock:
            self._advance(amount)

    def _advance(self, amount: int) -> None:
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif time.monotonic() - self._last_line >= self._line_period_s:
            self._last_line = time.monotonic()
            unit = "bytes" if self._unit == "B" else self._unit
            goal = "" if self._total is None else f" of {self._total:,}"
            _log.info("%s: %s%s %s", self._label, f"{self._done:,}", goal, unit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


# The earlier name, which copies of the bundled workloads import.
Progress = ProgressBar
