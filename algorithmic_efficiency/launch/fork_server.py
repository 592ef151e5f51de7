"""A process that imports a framework once, and then forks a new process for each task.

Importing PyTorch or JAX takes seconds, and a fork takes milliseconds. `multiprocessing` has such a
server too, but only one for each program, and it runs the user's main script again.

For each task the server forks a supervisor, which forks the worker, reports the worker's exit
status, and sends it SIGTERM if the program that asked for it dies. This module imports only the
standard library, so a server that preloads nothing starts workers as clean as a new interpreter.
"""

import atexit
import contextlib
import dataclasses
import fcntl
import gc
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from algorithmic_efficiency.io.processes import python_command

# A scheduler sends these to every process of a job. They are meant for the worker.
_IGNORED_BY_SUPERVISOR = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


@dataclasses.dataclass(frozen=True)
class _Request:
    # Pickled separately, so that its modules are imported only once the worker is set up.
    task: bytes
    environment: dict[str, str]
    working_folder: str
    cpus: Sequence[int]


class Process:
    """A worker, with the methods of `subprocess.Popen`. It leads a process group of its own."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.pid: int = connection.recv()
        self.returncode: int | None = None

    def poll(self, timeout: float | None = 0) -> int | None:
        """Returns the exit status, which is -N after signal N, or None if it is still running."""
        if self.returncode is None and self._connection.poll(timeout):
            try:
                self.returncode = self._connection.recv()
            except (EOFError, ConnectionError):
                # Something has killed the supervisor, so nothing would watch the worker any more.
                self.kill()
                self.returncode = -signal.SIGKILL
            self._connection.close()
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if (status := self.poll(timeout)) is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
        return status

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        """Kills the worker, together with any processes that it has started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


class ForkServer:
    """Starts the server, which ends when this object is closed or this process dies.

    Args:
        environment: The server's environment variables. Those that a library reads while it is
            being imported, such as OMP_NUM_THREADS, then hold for every worker.
        preload: A picklable function that imports what the workers need. It must not start
            threads or touch a GPU, since neither survives a fork.
    """

    def __init__(
        self, environment: Mapping[str, str], preload: Callable[[], None] | None = None
    ) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                python_command(serve, theirs.fileno()),
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Ctrl-C is for the caller to handle and pass on.
                start_new_session=True,
            )
        assert self._process.stdin is not None
        with self._process.stdin as stdin:
            pickle.dump(preload, stdin)

    def start(
        self,
        task: Callable[[], int | None],
        *,
        environment: Mapping[str, str],
        stdout: int,
        stderr: int,
        working_folder: Path | None = None,
        cpus: Sequence[int] = (),
    ) -> Process:
        """Runs `task` in a new process, whose exit status is what `task` returns.

        Args:
            task: A picklable function without arguments.
            environment: All of the worker's environment variables.
            stdout: The file descriptor that gets its output.
            stderr: The one that gets its errors.
            working_folder: By default, that of this process.
            cpus: The only logical CPUs that it may run on. By default, it is not pinned.
        """
        folder = str(working_folder or Path.cwd())
        request = _Request(pickle.dumps(task), dict(environment), folder, cpus)
        ours, theirs = socket.socketpair()
        connection = Connection(ours.detach())
        try:
            with theirs:
                socket.send_fds(self._control, [b"."], [theirs.fileno(), stdout, stderr])
            connection.send(request)
            return Process(connection)
        except (EOFError, ConnectionError):
            raise RuntimeError(
                f"The process that starts trials has ended with status {self._process.poll()}. "
                "Check that the framework can be imported, and that there is enough memory."
            ) from None

    def close(self) -> None:
        """Ends the server. Workers that are still running carry on."""
        self._control.close()
        self._process.kill()
        self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(control_descriptor: int) -> None:
    """Runs the server. Each worker leaves the loop, runs its task, and exits as a script does."""
    environment = dict(os.environ)
    exit_status = [1]
    gc.disable()
    # A worker that needs whatever failed to import reports that in its own output.
    with contextlib.suppress(Exception):
        if preload := pickle.load(sys.stdin.buffer):
            # Exit handlers run in reverse order, so this comes after those of all libraries.
            atexit.register(_exit_without_unloading, exit_status)
            preload()
    # Otherwise each worker's garbage collector would touch, and so copy, all of these objects.
    gc.freeze()
    gc.enable()
    set_by_imports = dict(os.environ.items() - environment.items())
    # The system then removes supervisors that have ended.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=control_descriptor) as control:
        while descriptors := socket.recv_fds(control, 1, 3)[1]:
            if os.fork() == 0:
                break
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    connection, stdout, stderr = Connection(descriptors[0]), *descriptors[1:]
    try:
        request: _Request = connection.recv()
    except EOFError:
        os._exit(0)
    if worker := os.fork():
        os.close(stdout)
        os.close(stderr)
        _supervise(worker, connection)
    os.setsid()
    # From here, not from the supervisor, so that the process group exists once the pid is known.
    connection.send(os.getpid())
    connection.close()
    _set_up_worker(request, set_by_imports, stdout, stderr)
    try:
        sys.exit(pickle.loads(request.task)())
    except SystemExit as stop:
        exit_status[0] = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        raise


def _exit_without_unloading(exit_status: list[int]) -> None:
    """Ends a worker. Unloading a framework would take longer than all else around a short trial."""
    logging.shutdown()
    # Only Python's own way out flushes a file that a submission has left open.
    descriptors = [int(file.name) for file in Path("/dev/fd").iterdir() if file.is_file()]
    if any(d > 2 and fcntl.fcntl(d, fcntl.F_GETFL) & os.O_ACCMODE for d in descriptors):
        return
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(exit_status[0])


def _supervise(worker: int, connection: Connection) -> None:
    def stop_worker_if_caller_dies() -> None:
        with contextlib.suppress(EOFError, OSError):
            connection.recv()
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker, signal.SIGTERM)

    for number in _IGNORED_BY_SUPERVISOR:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=stop_worker_if_caller_dies, daemon=True).start()
    with contextlib.suppress(OSError):
        connection.send(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
    os._exit(0)


def _set_up_worker(
    request: _Request, set_by_imports: Mapping[str, str], stdout: int, stderr: int
) -> None:
    for given, standard in ((stdout, 1), (stderr, 2)):
        os.dup2(given, standard)
        os.close(given)
    os.chdir(request.working_folder)
    os.environ.clear()
    os.environ.update({**set_by_imports, **request.environment})
    if request.cpus:
        os.sched_setaffinity(0, request.cpus)
    # Unlike Python's own generator, NumPy's would start from the same state in every worker.
    numpy_random: Any = sys.modules.get("numpy.random")
    if numpy_random is not None:
        numpy_random.seed()
