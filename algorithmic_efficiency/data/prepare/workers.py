"""The processes that convert parts.

Not `multiprocessing`: a run that converts an official folder has a framework's threads, which
forking breaks, and spawning would run the user's main script again. These also end with their
parent, however it dies.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from algorithmic_efficiency.data import spool
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
# Every core has a worker already.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")


class Pool:
    """Runs the pickled `function` in up to `size` processes. With a size of 1, in this one."""

    def __init__(self, function: bytes, size: int) -> None:
        self._function = function
        self._threads = ThreadPoolExecutor(size) if size > 1 else None
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self._closed = False

    def submit(
        self, name: str, argument: Any, folder: Path, advance: Callable[[int], None]
    ) -> Future[None] | None:
        """None where the part is already done."""
        if self._threads:
            return self._threads.submit(self._delegate, name, argument, folder, advance)
        spool.fill(pickle.loads(self._function), name, argument, folder, advance)
        return None

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for process in self._processes:
            process.kill()
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            # Leaving the block closes the pipes and waits.
            with contextlib.suppress(BrokenPipeError), process:
                pass

    def _delegate(
        self, name: str, argument: Any, folder: Path, advance: Callable[[int], None]
    ) -> None:
        messages: list[Any] = [(name, argument, folder.absolute())]
        with self._lock:
            if self._closed:
                return
            if not hasattr(self._own, "process"):
                self._own.process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _START, *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env={**os.environ, **_ONE_THREAD},
                    # Ctrl-C is for the parent alone to handle.
                    start_new_session=True,
                )
                self._processes.append(self._own.process)
                messages.insert(0, self._function)
        process = self._own.process
        try:
            for message in messages:
                pickle.dump(message, process.stdin)
            process.stdin.flush()
            while isinstance(answer := pickle.load(process.stdout), int):
                advance(answer)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            del self._own.process
            raise _died(name, process.wait()) from None
        if answer is not None:
            raise answer


def _died(name: str, status: int) -> Exception:
    if status == -signal.SIGKILL:
        return InputError(
            f"The process that converted {plain(name)} was killed, probably for lack of memory. "
            "Run the command again, with fewer processes: set ALGOEFF_PREPARE_WORKERS."
        )
    return RuntimeError(f"The process that converted {plain(name)} ended with status {status}.")


def serve() -> None:
    """A worker's life. It answers each part with amounts of progress, then None or an error."""
    answers = os.fdopen(os.dup(1), "wb")
    # What a library prints must not get among the answers.
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        # Not sys.stdin, whose lock would be held when the interpreter shuts down.
        with os.fdopen(os.dup(0), "rb") as stream:
            try:
                while True:
                    requests.put(pickle.load(stream))
            except (EOFError, pickle.UnpicklingError):
                pass
            except Exception:
                traceback.print_exc()
            os._exit(1)

    def answer(message: object) -> None:
        pickle.dump(message, answers)
        answers.flush()

    threading.Thread(target=listen, daemon=True).start()
    convert = pickle.loads(requests.get())
    while True:
        name, argument, folder = requests.get()
        try:
            spool.fill(convert, name, argument, folder, lambda amount: answer(int(amount)))
        except InputError as error:
            answer(InputError(str(error)))
        except OSError as error:
            answer(error)
        except Exception:
            answer(RuntimeError(f"Converting {name} failed:\n{traceback.format_exc()}"))
        else:
            answer(None)
