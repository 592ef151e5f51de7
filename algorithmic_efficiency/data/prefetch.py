"""Threads that make batches before the training loop asks for them."""

import collections
import os
import socket
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# More threads than this would mostly wait for the GIL.
_MAX_DEFAULT_WORKERS = 32
_BURST_S = 0.002


def map_ahead(function: Callable[[T], R], items: Iterable[T], workers: int) -> Generator[R]:
    """Yields `function(item)` in order, computed a little ahead by `workers` threads, if any."""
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
    """Yields the results, computing cheap ones several at a time.

    The first batch after a training step is the slowest to make, because the CPU's caches are cold.
    """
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
    """Threads that divide a shard's examples among them. With a count of 0, no thread starts.

    They all work on the same batch, so memory does not grow with their number.
    """

    def __init__(self, count: int = 0) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="input") if count else None

    def each(self, function: Callable[[int], object], rows: int) -> None:
        """Calls `function` once with each number below `rows`, in any order, and waits for all."""
        # Threads take rows from one iterator, so a slow row does not delay the others.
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
    """Returns this process's host name, and the cores that it may run on."""
    if hasattr(os, "sched_getaffinity"):
        return socket.gethostname(), frozenset(os.sched_getaffinity(0))
    return socket.gethostname(), frozenset(range(os.cpu_count() or 1))


def default_workers(own: Cores, all_ranks: Sequence[Cores]) -> int:
    """Returns this rank's fair share of the cores that it may run on, as a number of threads.

    Slurm may give each rank its own cores. Under torchrun, the ranks of a host share all of them.
    """
    neighbours = [cores for host, cores in all_ranks if host == own[0]]
    share = sum(1 / sum(core in cores for cores in neighbours) for core in own[1])
    return max(1, min(round(share), _MAX_DEFAULT_WORKERS))
