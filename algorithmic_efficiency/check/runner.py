"""`algoeff check`: short runs of a submission under the probe, and what they show."""

import contextlib
import dataclasses
import math
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from algorithmic_efficiency import rules
from algorithmic_efficiency.check import checks, results, resuming, target
from algorithmic_efficiency.check.results import Result
from algorithmic_efficiency.check.target import Target
from algorithmic_efficiency.check.watch import DEVICES, Watch
from algorithmic_efficiency.check.watched_run import WatchedRun
from algorithmic_efficiency.config import FRAMEWORKS, RunConfig
from algorithmic_efficiency.config.tools import CheckConfig
from algorithmic_efficiency.data import locate
from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.loading import finding, registry
from algorithmic_efficiency.workload_spec import WorkloadSpec

# The run goes through the whole schedule, and under self-tuning beyond it, as a long one does.
_STEP_HINT = 400
# A prime, so that a counter that is lost on resuming does not happen to be back at its start.
_EVAL_PERIOD_STEPS = 53
_MAX_RANKS = 8


def check(config: CheckConfig) -> bool:
    """Prints the result of every check in each framework, and returns True if all is well."""
    minis = {name: spec for name, spec in registry.workloads().items() if spec.bundled_data}
    workload = registry.absolute_workload(config.workload)
    if workload is None or (workload in registry.workloads() and workload not in minis):
        raise registry.unknown_workload("mini workload", config.workload, minis)
    spec, frameworks = registry.workload(workload), registry.workload_frameworks(workload)
    targets = [one for one in target.find(config) if one.framework in frameworks]
    if not targets:
        raise InputError(
            f"{spec.name} has a model only in {', '.join(frameworks) or 'no framework'}. "
            "Check a submission that is written for that, or choose another --workload."
        )
    config = dataclasses.replace(config, workload=workload)
    missing = {t.framework: error for t in targets if (error := _missing_library(t.framework))}
    if len(missing) == len(targets):
        raise next(iter(missing.values()))

    every: list[Result] = []
    with _scratch_folder() as scratch, Launcher(_environment(scratch)) as launcher:
        # On first use this makes the data, which must not count against the timeout.
        if not spec.defined_at:
            locate.open_data(spec, registry.workload_module(spec, "prepare"), scratch)
        for one in targets:
            tuning = f"first point of {one.space.origin}" if one.space else "self-tuning"
            terminal.show(terminal.plain(f"{one.source}: {one.framework}, {spec.name}, {tuning}"))
            if error := missing.get(one.framework):
                found = dict.fromkeys(results.CHECKS, results.not_checked(str(error)))
            else:
                found = _check_target(one, spec, config, scratch, launcher)
            terminal.show(results.describe(found) + "\n")
            every += found.values()
    terminal.show(results.tally(every))
    return not any(result.status == "FINDING" for result in every)


def _check_target(
    one: Target, spec: WorkloadSpec, options: CheckConfig, scratch: Path, launcher: Launcher
) -> dict[str, Result]:
    goal = spec.custom_goal or rules.default_version(spec.name).goals[spec.name]
    folder = scratch / one.framework
    config = RunConfig(
        submission_path=str(finding.for_other_processes(one.source)),
        workload=options.workload,
        framework=one.framework,
        jax_layout=options.jax_layout,
        data_dir=str(scratch),
        experiment_dir=str(folder),
        experiment_name="unbroken",
        tuning_ruleset="self" if one.point is None else "external",
        tuning_search_space=None if one.point is None else [one.point],
        rng_seed=0,
        device="cpu",
        torch_compile=False,
        workload_options=(f"step_hint={_STEP_HINT}",),
        eval_period_steps=_EVAL_PERIOD_STEPS,
        # Out of reach, so that the run goes on to the end of its budget.
        validation_target=goal.sign * 1e30,
        # A workload of the user's need not have a size that the devices divide.
        batch_size=spec.batch_size and math.ceil(spec.batch_size / DEVICES) * DEVICES,
    )
    processes = DEVICES if one.framework == "pytorch" else 1
    watch = Watch(
        config=config,
        workload_name=spec.name,
        folder=folder / "notes",
        ranks=processes,
        timeout_s=options.timeout,
    )
    run = WatchedRun(watch, launcher)
    for note in run.notes("misnamed"):
        raise InputError(note["text"])
    # Only the submission can say how many pipeline stages it has, and each needs a rank.
    stages = max((note["count"] for note in run.notes("stages")), default=1)
    if 1 < processes < stages <= _MAX_RANKS:
        watch = dataclasses.replace(watch, folder=folder / "stages", ranks=stages)
        run = WatchedRun(watch, launcher)
    return checks.check_run(run, one.point) | {"resuming": resuming.check(run, launcher)}


def _missing_library(framework: str) -> InputError | None:
    try:
        require_extra(framework, f"A {framework} submission", *FRAMEWORKS[framework])
    except InputError as error:
        return error
    return None


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    # As an exception, a signal ends the processes and removes the folder too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    with tempfile.TemporaryDirectory(prefix="algoeff-check-") as scratch:
        yield Path(scratch)


def _environment(scratch: Path) -> dict[str, str]:
    """Returns the variables that keep the runs on the CPU, and their files in `scratch`."""
    return {
        "TMPDIR": str(scratch),
        "TORCHINDUCTOR_CACHE_DIR": str(scratch),
        "PYTHONDONTWRITEBYTECODE": "1",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "JAX_PLATFORMS": "cpu",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
