"""Progress of a long preparation: a bar on a terminal, an occasional plain line otherwise."""

import logging
import sys
import threading
import time
from typing import Self

_log = logging.getLogger(__name__)

_LINE_PERIOD_SEC = 5.0


class Progress:
    """Counts towards `total`. `unit` is "B" for bytes, or a plural noun. Quick work is silent."""

    def __init__(self, label: str, total: int | None, unit: str, done: int = 0) -> None:
        self._label, self._total, self._unit, self._done = label, total, unit, done
        self._last_line = time.monotonic()
        self._lock = threading.Lock()
        self._bar = None
        if sys.stderr.isatty():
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
        with self._lock:
            self._advance(amount)

    def _advance(self, amount: int) -> None:
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif time.monotonic() - self._last_line >= _LINE_PERIOD_SEC:
            self._last_line = time.monotonic()
            unit = "bytes" if self._unit == "B" else self._unit
            goal = "" if self._total is None else f" of {self._total:,}"
            _log.info("%s: %s%s %s", self._label, f"{self._done:,}", goal, unit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
