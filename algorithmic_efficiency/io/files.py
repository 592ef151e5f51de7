"""Atomic writes, and locks between processes."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO


class LockHeldError(Exception):
    """Another process, or another thread, holds the lock."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # Such as "process 123 on node7".
        self.holder = "an unknown process"
        with contextlib.suppress(OSError):
            self.holder = _holder_file(path).read_text() or self.holder


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file to write, which replaces `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path, wait_s: float | None = 0) -> Iterator[None]:
    """Holds the lock file `path`. The system frees it when its holder dies, so it is never stale.

    Args:
        path: The lock file, which is created if necessary.
        wait_s: How long to wait before raising LockHeldError. None waits for ever.
    """
    with _acquired(path, wait_s):
        # Only for messages, so a full disk must not stop the holder.
        with contextlib.suppress(OSError):
            _holder_file(path).write_text(f"process {os.getpid()} on {os.uname().nodename}")
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                _holder_file(path).unlink()


def is_locked(path: Path) -> bool:
    """Returns whether someone holds the lock file `path`. Creates no file."""
    try:
        if path.exists():
            with _acquired(path, wait_s=0):
                pass
    except LockHeldError:
        return True
    except OSError:
        pass
    return False


@contextlib.contextmanager
def _acquired(path: Path, wait_s: float | None) -> Iterator[None]:
    import filelock

    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=-1 if wait_s is None else wait_s)
    except filelock.Timeout:
        raise LockHeldError(path) from None
    try:
        yield
    finally:
        lock.release()


def _holder_file(lock: Path) -> Path:
    return lock.with_suffix(".holder.lock")
