"""This process's rank among those of its run, read from the variables of torchrun or Slurm."""

import contextlib
import dataclasses
import re
import socket
from collections.abc import Mapping

from algorithmic_efficiency.errors import InputError

# JAX needs the port after it too.
_LAST_PORT = 65_534


@dataclasses.dataclass(frozen=True, kw_only=True)
class Topology:
    rank: int = 0
    world_size: int = 1
    # Among the processes of this node. It picks the GPU.
    local_rank: int = 0
    local_world_size: int = 1
    # Where rank 0 listens for the others. None without a launcher.
    host: str | None = None
    port: int = 0

    def torchrun_variables(self) -> dict[str, str]:
        return {
            "RANK": str(self.rank),
            "WORLD_SIZE": str(self.world_size),
            "LOCAL_RANK": str(self.local_rank),
            "LOCAL_WORLD_SIZE": str(self.local_world_size),
            "MASTER_ADDR": str(self.host),
            "MASTER_PORT": str(self.port),
        }


def local_ranks(count: int) -> list[dict[str, str]]:
    """Returns the variables for each of `count` ranks on this machine. A single one needs none."""
    if count == 1:
        return [{}]
    first = Topology(world_size=count, local_world_size=count, host="127.0.0.1", port=_free_port())
    return [
        dataclasses.replace(first, rank=rank, local_rank=rank).torchrun_variables()
        for rank in range(count)
    ]


def _free_port() -> int:
    """Returns one whose successor is free too, since JAX listens there."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
            with contextlib.suppress(OSError, OverflowError):
                socket.create_server(("127.0.0.1", port + 1)).close()
                return port


def detect(environ: Mapping[str, str]) -> Topology:
    # torchrun comes first: under srun it starts several ranks for each Slurm task.
    if "RANK" in environ and "WORLD_SIZE" in environ:
        return _from_torchrun(environ)
    # A batch script has the task variables too, but only srun starts the other tasks.
    in_batch_script = environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in environ
    if "SLURM_PROCID" in environ and not in_batch_script:
        return _from_slurm(environ)
    return Topology()


def _from_torchrun(environ: Mapping[str, str]) -> Topology:
    return _checked(
        Topology(
            rank=_number(environ, "RANK"),
            world_size=_number(environ, "WORLD_SIZE"),
            local_rank=_number(environ, "LOCAL_RANK"),
            local_world_size=_number(environ, "LOCAL_WORLD_SIZE", default=1),
            host=_text(environ, "MASTER_ADDR"),
            port=_number(environ, "MASTER_PORT"),
        )
    )


def _from_slurm(environ: Mapping[str, str]) -> Topology:
    # A step may use fewer tasks and nodes than its job has.
    tasks = _number(environ, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", default=1)
    if tasks == 1:
        return Topology()
    host = environ.get("MASTER_ADDR") or _first_host(
        _text(environ, "SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST")
    )
    # Jobs and steps that share a node need ports of their own, below the ephemeral range. They
    # come in pairs, since JAX uses the next one. With a prime, jobs take longest to repeat a pair.
    job, step = (_number(environ, name, default=0) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    port = 20_000 + 2 * ((16 * job + step) % 5_987)
    return _checked(
        Topology(
            rank=_number(environ, "SLURM_PROCID"),
            world_size=tasks,
            local_rank=_number(environ, "SLURM_LOCALID"),
            local_world_size=_tasks_on_this_node(environ, tasks),
            host=host,
            port=_number(environ, "MASTER_PORT", default=port),
        )
    )


def _tasks_on_this_node(environ: Mapping[str, str], tasks: int) -> int:
    layout = environ.get("SLURM_STEP_TASKS_PER_NODE")
    if not layout:
        nodes = _number(environ, "SLURM_STEP_NUM_NODES", "SLURM_JOB_NUM_NODES", default=1)
        return -(-tasks // max(nodes, 1))
    # Slurm need not spread tasks evenly: `4(x2),1` is two nodes with four, then a node with one.
    node, nodes_so_far = _number(environ, "SLURM_NODEID"), 0
    for count, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout):
        nodes_so_far += int(repeats or 1)
        if node < nodes_so_far:
            return int(count)
    raise InputError(
        f"SLURM_STEP_TASKS_PER_NODE is {layout!r}, which has no node {node} (SLURM_NODEID). "
        "Leave both as srun sets them."
    )


def _first_host(node_list: str) -> str:
    """Returns `gpu07-ib` for the Slurm node list `gpu[07-09,12]-ib,login1`."""
    return re.sub(r"\[(\w+)[^\]]*\]", r"\1", node_list).split(",")[0]


def _checked(topology: Topology) -> Topology:
    if topology.rank >= topology.world_size:
        raise InputError(
            f"The launcher's variables give rank {topology.rank} of {topology.world_size} "
            "processes. Ranks count from 0: correct them, or unset them for a single process."
        )
    if topology.port > _LAST_PORT:
        raise InputError(f"MASTER_PORT is {topology.port}. Set it to at most {_LAST_PORT}.")
    return topology


def _text(environ: Mapping[str, str], *names: str) -> str:
    for name in names:
        if environ.get(name):
            return environ[name]
    raise InputError(
        f"A launcher's variables are set, but {names[-1]} is not. Start the run with torchrun or "
        "srun, or unset RANK and SLURM_PROCID for a single process."
    )


def _number(environ: Mapping[str, str], *names: str, default: int | None = None) -> int:
    if default is not None and not any(environ.get(name) for name in names):
        return default
    text = _text(environ, *names)
    if not text.isdecimal():
        raise InputError(f"{' or '.join(names)} is {text!r}. Set it to a whole number.")
    return int(text)
