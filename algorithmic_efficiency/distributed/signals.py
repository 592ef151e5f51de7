"""Turns a scheduler's warning, or Ctrl-C, into a request to save a checkpoint and stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Interrupted(KeyboardInterrupt):
    """A signal has stopped the work, which is saved. `except Exception` does not catch this."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_status = 128 + signal_number

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.args[0]).name}"


class StopRequest:
    # 0 until a signal comes.
    signal_number = 0

    @contextlib.contextmanager
    def listening(self, second_ctrl_c_aborts: bool) -> Iterator[None]:
        """Notes the stop signals that arrive. Off the main thread, Python delivers none."""

        def handle(number: int, _frame: Any) -> None:
            if second_ctrl_c_aborts and number == self.signal_number == signal.SIGINT:
                raise KeyboardInterrupt
            self.signal_number = number

        is_main = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, handle) for number in STOP_SIGNALS if is_main}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def raise_if_asked(self, gather: Callable[[int], list[int]]) -> None:
        """Raises Interrupted on every rank if a signal has reached any. All call this together."""
        if signal_number := max(gather(self.signal_number)):
            raise Interrupted(signal_number)
