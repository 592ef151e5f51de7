"""Making a plan: a process for each estimate, and then one for each timing."""

import contextlib
import dataclasses
import functools
import logging
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from algorithmic_efficiency.config.plan import PlanConfig
from algorithmic_efficiency.config.study import StudyConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.launch import slots
from algorithmic_efficiency.launch.launcher import Launcher, Ranks
from algorithmic_efficiency.launch.slots import Slot
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.memory import child
from algorithmic_efficiency.memory.job import GIB, Job, usable_bytes
from algorithmic_efficiency.planning import timing
from algorithmic_efficiency.planning.plan import Entry, Plan
from algorithmic_efficiency.study import plan as studies
from algorithmic_efficiency.training import resolved_rules

# Each estimate has a framework and a batch in the machine's memory.
_BYTES_FOR_AN_ESTIMATE = 3 * GIB

_log = logging.getLogger(__name__)


def make_plan(config: PlanConfig, inline: Mapping[str, InlineSubmission]) -> Plan:
    """Returns the plan. `inline` has those of its submissions that have no file."""
    study = _study(config, inline)
    device_bytes, timing_slot = _device_bytes(config), _timing_slot(config)
    pairs = [(one, workload) for one in study.competitors for workload in study.workloads]
    jobs = [
        Job(
            config=dataclasses.replace(study.sample_config(one), workload=workload),
            source=one.source,
            points=[point for points in one.points_by_study for point in points] or [None],
            devices=config.devices,
            device_type=config.device,
            limit_bytes=usable_bytes(device_bytes),
        )
        for one, workload in pairs
    ]
    labels = [f"{one.name} on {study.workloads[workload].spec.name}" for one, workload in pairs]
    answers = _estimate(jobs, labels)
    if all(isinstance(found, child.Failure) and found.is_refusal for found in answers):
        raise InputError(f"Cannot estimate the memory of {labels[0]}. {answers[0].reason}")
    entries = [
        Entry(
            submission=one.name,
            rules=study.workloads[workload],
            trials_per_study=one.trials_per_study,
            memory=found,
        )
        for (one, workload), found in zip(pairs, answers, strict=True)
    ]
    plan = Plan(config=config, study=study, device_bytes=device_bytes, entries=entries)
    if timing_slot is None:
        return plan
    with Launcher(jax_variables(plan)) as launcher:
        timed = [
            _timed(entry, job, label, launcher, timing_slot) if plan.fits(entry) else entry
            for entry, job, label in zip(entries, jobs, labels, strict=True)
        ]
    return dataclasses.replace(plan, entries=timed)


def jax_variables(plan: Plan) -> dict[str, str]:
    """Returns the variable that lets JAX use as much of a GPU as the plan counts on."""
    if (plan.study.shared.framework, plan.config.device) != ("jax", "cuda"):
        return {}
    return {"XLA_PYTHON_CLIENT_MEM_FRACTION": f"{plan.limit_bytes / plan.device_bytes:.2f}"}


def _study(config: PlanConfig, inline: Mapping[str, InlineSubmission]) -> studies.StudyPlan:
    """Returns the study that is being planned, with its budgets not yet scaled."""
    options = StudyConfig(**config.study_options(), experiment_dir="-")
    submissions = [inline.get(name, name) for name in options.submissions]
    shared = studies.shared_options(options, budget_scale=1.0)
    study = studies.make_plan(shared, submissions, options.workloads, options.num_studies)
    study.shared.check_installed()
    for workload in study.workloads:
        # This refuses a --budget_scale that the study would refuse.
        resolved_rules.resolve(
            dataclasses.replace(study.shared, workload=workload, budget_scale=options.budget_scale)
        )
    return study


def _device_bytes(config: PlanConfig) -> float:
    if config.device_memory_gb is not None:
        return config.device_memory_gb * GIB
    if config.device == "cpu":
        return psutil.virtual_memory().total / config.devices
    with contextlib.suppress(
        InputError, IndexError, OSError, ValueError, subprocess.SubprocessError
    ):
        first = slots.divide("cuda", 1, None, 1)[0].gpus[0]
        query = [f"--id={first}", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
        return float(subprocess.check_output(["nvidia-smi", *query], timeout=60)) * 2**20
    raise InputError(
        "This machine has no GPU whose size is known. Give the card's, as in "
        "--device_memory_gb=24, or pass --device=cpu."
    )


def _timing_slot(config: PlanConfig) -> Slot | None:
    """Returns what a trial would get of this machine, or None if no step is to be timed."""
    if config.time_steps is False or (config.time_steps is None and config.device == "cpu"):
        return None
    try:
        return slots.divide(config.device, config.devices, None, 1)[0]
    except InputError:
        if not config.time_steps:
            return None
    raise InputError(
        f"--time_steps needs {config.devices} GPU(s), and this machine shows fewer. Drop the "
        "flag, or pass --device=cpu."
    )


class _Question:
    """A call in other processes, which starts at once."""

    def __init__(
        self, call: Callable[[], Any], start: Callable[..., Ranks], scratch: Path, number: int
    ) -> None:
        self._answer, self._output = scratch / f"answer_{number}", scratch / f"output_{number}"
        self.ranks = start(functools.partial(child.answer, call, self._answer), output=self._output)

    def result(self) -> Any:
        return child.read(self._answer, self._output, self.ranks.wait())


def _estimate(jobs: Sequence[Job], labels: Sequence[str]) -> list[Any]:
    """Returns each job's estimate or failure. Several are made side by side."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    at_once = max(1, min(cores or 1, psutil.virtual_memory().available // _BYTES_FOR_AN_ESTIMATE))
    asked: list[_Question] = []
    environment = child.WITHOUT_GPUS | {"OMP_NUM_THREADS": "1"}
    with Launcher(environment) as launcher, tempfile.TemporaryDirectory() as scratch:
        framework = jobs[0].config.framework
        start = functools.partial(launcher.start, framework=framework, ranks=1, slot=Slot())
        try:
            for number, (job, label) in enumerate(zip(jobs, labels, strict=True)):
                while sum(question.ranks.poll() is None for question in asked) >= at_once:
                    time.sleep(0.02)
                _log.info("[%d/%d] Estimating the memory of %s", number + 1, len(jobs), label)
                call = functools.partial(child.estimate, job)
                asked.append(_Question(call, start, Path(scratch), number))
            return [question.result() for question in asked]
        except BaseException:
            for question in asked:
                question.ranks.kill()
            raise


def _timed(entry: Entry, job: Job, label: str, launcher: Launcher, slot: Slot) -> Entry:
    assert entry.estimate is not None
    _log.info("Timing %s", label)
    config = dataclasses.replace(job.config, micro_batches=str(entry.estimate.micro_batches))
    call = functools.partial(timing.time_steps, dataclasses.replace(job, config=config))
    start = functools.partial(
        launcher.start, framework=config.framework, ranks=job.devices, slot=slot
    )
    with tempfile.TemporaryDirectory() as scratch:
        return dataclasses.replace(entry, timing=_Question(call, start, Path(scratch), 0).result())
