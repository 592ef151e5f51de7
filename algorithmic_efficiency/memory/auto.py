"""The number that --micro_batches=auto stands for in one run."""

import dataclasses
import functools
import logging
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import finding, workload_file
from algorithmic_efficiency.memory import child
from algorithmic_efficiency.memory.job import GIB, Estimate, Job, usable_bytes

_MAIN = "from algorithmic_efficiency.memory import child; child.main()"

_log = logging.getLogger(__name__)


def least_micro_batches(config: RunConfig, source: finding.Source, backend: Backend) -> int:
    """Returns the fewest micro-batches with which the run is estimated to fit its devices.

    All ranks must call this together. The answer depends on the size of a device and not on what is
    free at the moment, so it is the same for all trials of a search space and after resuming.

    Raises:
        InputError: If no number fits, or the submission cannot run on a simulated device.
    """
    limit = min(backend.gather(_limit_bytes(config.framework, backend)))
    return backend.on_first_rank(lambda: _choose(config, source, backend, limit))


def _choose(config: RunConfig, source: finding.Source, backend: Backend, limit: int) -> int:
    space = finding.find_search_space(
        source,
        config.tuning_ruleset,
        config.tuning_search_space,
        has_overrides=bool(config.hparams),
    )
    points: Any = [None] if space is None else space.first_points(config.num_tuning_trials)
    _log.info("Estimating the memory, for --micro_batches=auto.")
    found = _in_another_process(
        Job(
            config=dataclasses.replace(config, micro_batches="auto"),
            source=finding.for_other_processes(source),
            points=points,
            devices=backend.device_count,
            device_type="cpu" if backend.device_type == "cpu" else "cuda",
            limit_bytes=limit,
        )
    )
    if isinstance(found, child.Failure):
        raise InputError(
            f"--micro_batches=auto cannot estimate the memory of {source}: {found.reason}\n"
            "Give a number instead, such as --micro_batches=8."
        )
    if found.peak_bytes > limit:
        raise InputError(
            f"--micro_batches=auto finds no number that fits. {found.describe_excess(limit)} "
            f"To try all the same, pass --micro_batches={found.micro_batches}."
        )
    _log.info(
        "With --micro_batches=%d, an estimated %.1f GiB of the %.1f that are usable.",
        *(found.micro_batches, found.peak_bytes / GIB, limit / GIB),
    )
    return found.micro_batches


def _limit_bytes(framework: str, backend: Any) -> int:
    if backend.device_type == "cpu":
        sharing = backend.topology.local_world_size * len(backend.sharding.local)
        return usable_bytes(psutil.virtual_memory().total / sharing)
    if framework == "jax":
        from algorithmic_efficiency.memory import jax_device

        return jax_device.limit_bytes()
    from algorithmic_efficiency.memory import pytorch_device

    return usable_bytes(pytorch_device.capacity_bytes(backend))


def _in_another_process(job: Job) -> Estimate | child.Failure:
    of_launcher = Topology().torchrun_variables()
    environment = {name: value for name, value in os.environ.items() if name not in of_launcher}
    with tempfile.TemporaryDirectory() as scratch:
        if workload_file.is_held(key := job.config.workload):
            saved = workload_file.save(workload_file.definition(key), Path(scratch))
            job = dataclasses.replace(job, config=dataclasses.replace(job.config, workload=saved))
        file, output = Path(scratch, "answer"), Path(scratch, "output")
        with output.open("w") as written:
            done = subprocess.run(
                [sys.executable, "-P", "-c", _MAIN],
                input=pickle.dumps((functools.partial(child.estimate, job), file)),
                env=environment | child.WITHOUT_GPUS | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdout=written,
                stderr=written,
            )
        return child.read(file, output, done.returncode)
