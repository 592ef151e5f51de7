"""Making batches ahead of their use."""

import collections
import os
import socket
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# More threads than this would mostly wait for the interpreter's lock.
_MAX_DEFAULT_WORKERS = 32
_BURST_S = 0.002


def map_ahead(function: Callable[[T], R], items: Iterable[T], workers: int) -> Generator[R]:
    """`map`, in order, with threads that work a little ahead. With 0 workers there are none."""
    if not workers:
        yield from _in_bursts(map(function, items))
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="prefetch")
    try:
        pending: collections.deque[Future[R]] = collections.deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _in_bursts(results: Iterable[R]) -> Generator[R]:
    """Makes cheap results several at a time. The first after a step, on cold caches, costs most."""
    ready: collections.deque[R] = collections.deque()
    start = time.perf_counter()
    for result in results:
        ready.append(result)
        if time.perf_counter() - start >= _BURST_S:
            while ready:
                yield ready.popleft()
            start = time.perf_counter()
    yield from ready


class Workers:
    """Threads that share the examples of a shard. With 0 there are none.

    They work within a batch, not on a batch each, so that memory does not grow with their number.
    """

    def __init__(self, count: int = 0) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="input") if count else None

    def each(self, function: Callable[[int], object], rows: int) -> None:
        """Calls `function` once with each number below `rows`, in any order, and waits for all."""
        # Threads take rows from one iterator, so a slow row holds up no other.
        remaining = iter(range(rows))

        def work() -> None:
            for row in remaining:
                function(row)

        if self._pool is None:
            work()
            return
        for task in [self._pool.submit(work) for _ in range(min(self.count, rows))]:
            task.result()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()


Cores = tuple[str, frozenset[int]]


def own_cores() -> Cores:
    """This process's host, and the cores that it may run on."""
    if hasattr(os, "sched_getaffinity"):
        return socket.gethostname(), frozenset(os.sched_getaffinity(0))
    return socket.gethostname(), frozenset(range(os.cpu_count() or 1))


def default_workers(own: Cores, all_ranks: Sequence[Cores]) -> int:
    """This rank's share of its cores. Slurm may give each rank its own, and torchrun does not."""
    neighbours = [cores for host, cores in all_ranks if host == own[0]]
    share = sum(1 / sum(core in cores for cores in neighbours) for core in own[1])
    return max(1, min(round(share), _MAX_DEFAULT_WORKERS))
