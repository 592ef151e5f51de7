"""Turns a scheduler's warning, or Ctrl-C, into a request to save and stop."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Interrupted(Exception):
    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}")
        self.exit_status = 128 + signal_number


class StopRequest:
    # 0 until a signal comes.
    signal_number = 0

    @contextlib.contextmanager
    def listening(self, second_ctrl_c_aborts: bool) -> Iterator[None]:
        def handle(number: int, _frame: Any) -> None:
            if second_ctrl_c_aborts and number == self.signal_number == signal.SIGINT:
                raise KeyboardInterrupt
            self.signal_number = number

        previous = {number: signal.signal(number, handle) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)
