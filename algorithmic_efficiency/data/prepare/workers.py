"""The worker processes that convert the parts of a large dataset.

They come from loky, which starts fresh interpreters without running the user's main script again.
Forking is not safe here, because a run that converts a folder already has a framework's threads.
"""

import contextlib
import functools
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from algorithmic_efficiency.data import spool
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

_WORKER_ENVIRONMENT = {
    # There is already one worker for each core.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1"),
    # A file such as random.py in the working folder must not replace a library.
    "PYTHONSAFEPATH": "1",
}


class Pool:
    """Converts parts with the pickled `function`, in `size` processes that start on first use.

    The workers share one pipe to this process. They report their progress on it, and exit when it
    closes, so they end with this process however it dies.
    """

    def __init__(self, function: bytes, size: int) -> None:
        self._function, self._size = function, size
        self._executor: Any = None
        self._cleanup = contextlib.ExitStack()
        # Both are keyed by a part's folder.
        self._parts: dict[Path, tuple[str, Callable[[int], None]]] = {}
        self._started: dict[Path, str] = {}

    def submit(
        self, name: str, argument: Any, folder: Path, advance: Callable[[int], None]
    ) -> Future[None]:
        """Starts converting a part into `folder`. A pool of size 1 converts it here and now."""
        future: Future[None] = Future()
        if self._size == 1:
            spool.fill(pickle.loads(self._function), name, argument, folder, advance)
            future.set_result(None)
            return future
        if self._executor is None:
            self._start()
        folder = folder.absolute()
        self._parts[folder] = name, advance
        try:
            return self._executor.submit(_convert, self._function, name, argument, folder)
        except BrokenExecutor as error:
            # Raised by `wait`, so that the finished parts before this one are still appended.
            future.set_exception(error)
            return future

    def wait(self, future: Future[None]) -> None:
        """Waits for a part, and raises its error if it failed."""
        try:
            future.result()
        except BrokenExecutor as error:
            self.close()
            # loky does not say which worker died, and gives its exit code only in the message.
            names = " or ".join(sorted({*map(plain, self._started.values())})) or "the data"
            if "SIGKILL" not in str(error):
                raise RuntimeError(f"The process that converted {names} crashed.") from error
            raise InputError(
                f"The process that converted {names} was killed, probably for lack of memory. "
                "Run the command again with fewer processes, by setting ALGOEFF_PREPARE_WORKERS."
            ) from None

    def close(self) -> None:
        """Kills the workers, even in the middle of a part."""
        self._cleanup.close()

    def _start(self) -> None:
        import loky

        ours, theirs = map(self._cleanup.enter_context, multiprocessing.Pipe())
        listener = threading.Thread(target=self._receive_progress, args=(ours,), daemon=True)
        listener.start()
        self._cleanup.callback(listener.join)
        self._cleanup.callback(theirs.send, None)
        self._executor = loky.ProcessPoolExecutor(
            self._size,
            context=loky.backend.get_context("loky"),
            initializer=_set_up_worker,
            initargs=(theirs,),
            env=_WORKER_ENVIRONMENT,
        )
        self._cleanup.callback(self._executor.shutdown, kill_workers=True)

    def _receive_progress(self, pipe: Connection) -> None:
        for folder, amount in iter(pipe.recv, None):
            if amount is None:
                del self._started[folder], self._parts[folder]
            else:
                self._started[folder], advance = self._parts[folder]
                advance(amount)


# Set only in a worker.
_to_parent: Connection


def _set_up_worker(pipe: Connection) -> None:
    global _to_parent
    _to_parent = pipe
    # The parent handles Ctrl-C, and its standard output is kept for results.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)

    def exit_with_parent() -> None:
        # The parent never writes, so this returns only when the pipe closes.
        pipe.poll(None)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


_unpickled = functools.lru_cache(maxsize=1)(pickle.loads)


def _convert(function: bytes, name: str, argument: Any, folder: Path) -> None:
    """Converts one part in a worker. It reports 0 at the start, and None at the end."""

    def report(amount: int | None) -> None:
        # A message this short is written in one piece, so workers need no lock.
        _to_parent.send((folder, amount))

    report(0)
    try:
        spool.fill(_unpickled(function), name, argument, folder, lambda done: report(int(done)))
    except InputError as error:
        # A subclass with arguments of its own could not be unpickled.
        raise InputError(str(error)) from None
    finally:
        report(None)
