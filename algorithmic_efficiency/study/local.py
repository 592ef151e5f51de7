"""Running a study's trials on this machine, one to a slot."""

import collections
import signal
import time
from collections.abc import Callable, Sequence

from algorithmic_efficiency.distributed.signals import Interrupted, StopRequest
from algorithmic_efficiency.study.books import Books
from algorithmic_efficiency.study.design import Job
from algorithmic_efficiency.study.processes import Processes
from algorithmic_efficiency.study.slots import Slot

_POLL_S = 0.1


def run(
    jobs: Sequence[Job],
    books: Books,
    slots: Sequence[Slot],
    *,
    ranks: int,
    lock: int,
    changed: Callable[[Job], None],
) -> None:
    """A signal lets the running trials save, and then raises Interrupted."""
    waiting = collections.deque(jobs)
    running: dict[Slot, tuple[Job, Processes]] = {}
    stop, is_stopping = StopRequest(), False
    with stop.listening(second_ctrl_c_aborts=True):
        while running or (waiting and not stop.signal_number):
            for slot in slots:
                if slot not in running and waiting and not stop.signal_number:
                    job = waiting.popleft()
                    books.note(job.key, "running")
                    log = books.log_file(job.key)
                    running[slot] = job, Processes(job.config, ranks, slot, log, [lock])
                    changed(job)
            time.sleep(_POLL_S)
            if stop.signal_number and not is_stopping:
                is_stopping = True
                for _, processes in running.values():
                    processes.send(signal.SIGTERM)
            for slot, (job, processes) in list(running.items()):
                if (status := processes.poll()) is not None:
                    del running[slot]
                    books.note_exit(job.key, status, is_stopping)
                    changed(job)
    if stop.signal_number:
        raise Interrupted(stop.signal_number)
