"""The exit status that each kind of ending gets, for a command and for a trial's process."""

import atexit
import gc
import logging
import sys
from collections.abc import Callable

from algorithmic_efficiency.distributed.signals import Interrupted
from algorithmic_efficiency.errors import InputError, TrialsFailedError
from algorithmic_efficiency.io import terminal

_log = logging.getLogger(__name__)


def exit_status_of(main: Callable[[], int | None], how_to_continue: str = "") -> int:
    """Calls `main` as all that this process does, and returns the status to exit with.

    A mistake in the input gives 2 and its message. Signal N gives 128 + N. Any other exception is
    raised again, so that Python prints its traceback and exits with 1.
    """
    # Spares the process a search for garbage among all the framework's objects as it ends.
    atexit.register(gc.freeze)
    with terminal.reporting():
        try:
            return main() or 0
        except InputError as error:
            print(f"error: {error}", file=sys.stderr)
            return 2
        except TrialsFailedError as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        except Interrupted as stop:
            _log.warning("%s. %s", stop, how_to_continue)
            return stop.exit_status
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            return 130
