"""Atomic writes, and locks between processes."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO


class LockHeldError(Exception):
    """Another process, or another thread, holds the lock."""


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


def is_locked(path: Path) -> bool:
    """Returns whether someone holds the lock file `path`. Creates no file."""
    try:
        if path.exists():
            with locked(path):
                pass
    except LockHeldError:
        return True
    except OSError:
        pass
    return False
