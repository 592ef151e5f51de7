"""Ends every rank when one fails, and shows the error that came first.

A rank whose peer has gone either waits in a collective until a long timeout, or raises an error
about the connection that hides the cause. So each rank keeps a socket open to rank 0. A failing
rank reports through it, and a killed one has it closed by the system. Rank 0 announces the first
failure, and a thread on each rank ends the process. There is no heartbeat that a busy rank could
miss: the kernel answers the keep-alive probes that find a lost node.
"""

import contextlib
import json
import os
import secrets
import select
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.errors import InputError

_CONNECT_TIMEOUT_S = 120
# A silent node counts as lost after 10 + 6 * 5 seconds.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 6}
# A rank's error may be caused by another rank's death, which takes this long to be noticed.
_WAIT_FOR_CAUSE_S = 0.3


class Failure(NamedTuple):
    rank: int
    exit_status: int
    message: str


class Watchdog:
    def __init__(self, topology: Topology, gather: Callable[[Any], list[Any]]) -> None:
        """Connects to rank 0. Every rank makes one at the same point of the program."""
        self._topology = topology
        # Called with the message before the process ends, on the watchdog's thread.
        self.on_failure: Callable[[str], None] | None = None
        self._own_report: str | None = None
        token = secrets.token_hex(16)
        listener = _listen(str(topology.host)) if topology.rank == 0 else None
        port, token = gather((listener.getsockname()[1] if listener else 0, token))[0]
        self._socket = socket.create_connection((topology.host, port), _CONNECT_TIMEOUT_S)
        _keep_alive(self._socket)
        _send(self._socket, [token, topology.rank])
        self._hub = None
        if listener is not None:
            with listener:
                ranks = _accept_all(listener, token, topology.world_size)
            self._hub = _start_thread(_announce_first_failure, ranks)
        self._thread = _start_thread(self._watch)

    def fail(self, error: BaseException) -> NoReturn:
        """Reports this rank's error, and exits with whichever came first."""
        if isinstance(error, InputError):
            status, message = 2, str(error)
            self._own_report = f"error: {message}"
        else:
            status, message = 1, f"{type(error).__name__}: {error}"
            self._own_report = "".join(traceback.format_exception(error)).rstrip()
        failure = Failure(self._topology.rank, status, message[:4000])
        _send(self._socket, failure)
        self._thread.join(timeout=10)
        self._exit(failure)

    def finish(self) -> None:
        """Waits until every rank has finished well."""
        _send(self._socket, "finished")
        self._thread.join()
        if self._hub is not None:
            # Or rank 0 could exit before the others have heard, and they would take it for dead.
            self._hub.join()
        self._socket.close()

    def _watch(self) -> None:
        outcome = _receive(self._socket)
        if outcome != "finished":
            self._exit(Failure(*outcome) if outcome else _death(0))

    def _exit(self, failure: Failure) -> NoReturn:
        try:
            is_own = failure.rank == self._topology.rank
            message = f"Rank {failure.rank} failed first. {failure.message}"
            print(self._own_report if is_own else f"error: {message}", file=sys.stderr, flush=True)
            if self.on_failure is not None:
                self.on_failure(message)
            sys.stdout.flush()
            if self._hub is not None:
                self._hub.join(timeout=5)
        finally:
            # The main thread may be stuck in a collective, and exit handlers would wait for peers.
            os._exit(failure.exit_status)


def _announce_first_failure(ranks: dict[socket.socket, int]) -> None:
    waiting, outcome = dict(ranks), None
    while waiting and (
        ready := select.select(list(waiting), [], [], outcome and _WAIT_FOR_CAUSE_S)[0]
    ):
        report, rank = _receive(ready[0]), waiting.pop(ready[0])
        if report is None:
            outcome = _death(rank)
            break
        if report != "finished":
            outcome = outcome or report
    for connection in ranks:
        _send(connection, outcome or "finished")
        connection.close()


def _death(rank: int) -> Failure:
    return Failure(rank, 1, "It was killed, or its node was lost.")


def _listen(host: str) -> socket.socket:
    if host in ("localhost", "127.0.0.1"):
        return socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
    # The host's name may stand for another address here than it does on the other nodes.
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", 0), family=family, dualstack_ipv6=both, backlog=4096)


def _accept_all(listener: socket.socket, token: str, count: int) -> dict[socket.socket, int]:
    listener.settimeout(_CONNECT_TIMEOUT_S)
    ranks: dict[socket.socket, int] = {}
    while len(ranks) < count:
        connection, _ = listener.accept()
        connection.settimeout(10)
        match _receive(connection):
            case [str(given), int(rank)] if given == token:
                _keep_alive(connection)
                ranks[connection] = rank
            case _:
                connection.close()
    return ranks


def _keep_alive(connection: socket.socket) -> None:
    connection.settimeout(None)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _send(connection: socket.socket, message: Any) -> None:
    # A closed connection shows up where it is read.
    with contextlib.suppress(OSError):
        connection.sendall(json.dumps(message).encode() + b"\n")


def _receive(connection: socket.socket) -> Any:
    """Returns one message, or None if the other side has gone."""
    # Unbuffered, so that the next message stays where `select` sees it.
    with contextlib.suppress(OSError, ValueError), connection.makefile("rb", buffering=0) as stream:
        return json.loads(stream.readline(1 << 16))
    return None


def _start_thread(function: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, name="watchdog", daemon=True)
    thread.start()
    return thread
