"""Measuring in CPU time, which other load on the machine barely moves."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Usage(NamedTuple):
    cpu_s: float
    peak_mb: float
    output: str


def cpu_seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The least of several tries."""

    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(repeats))


def python(*arguments: object, repeats: int = 1) -> Usage:
    """What a Python process uses, on one core. Of several tries, the quickest."""

    def once() -> Usage:
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                env=os.environ | ONE_THREAD,
                stdout=output,
                stderr=output,
            )
            if hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(process.pid, [max(os.sched_getaffinity(0))])
            _, status, used = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            if process.returncode:
                sys.exit(output.read())
            peak_mb = used.ru_maxrss / 1e6 * (1 if sys.platform == "darwin" else 1024)
            return Usage(used.ru_utime + used.ru_stime, peak_mb, output.read())

    return min(once() for _ in range(repeats))


def algoeff(*arguments: str) -> float:
    """Returns its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "algorithmic_efficiency", *arguments]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
