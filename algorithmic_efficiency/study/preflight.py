"""Finding missing data and broken submissions before the first trial."""

import dataclasses
import functools
import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.data import locate
from algorithmic_efficiency.data.recipe import External
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files, text
from algorithmic_efficiency.launch.exit_status import exit_status_of
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.launch.slots import Slot
from algorithmic_efficiency.launch.tasks import RunTask
from algorithmic_efficiency.loading import finding, registry, submission, workload_file
from algorithmic_efficiency.loading.tracking import Tracker
from algorithmic_efficiency.results import identity
from algorithmic_efficiency.results.dependencies import Dependencies, Owner, SharedDependencies
from algorithmic_efficiency.results.identity import Identity
from algorithmic_efficiency.study.plan import Competitor, StudyPlan
from algorithmic_efficiency.training import resolved_rules
from algorithmic_efficiency.training.context import (
    check_micro_batches,
    describe_ignored_batch_size,
    open_data,
)
from algorithmic_efficiency.training.process import RunProcess
from algorithmic_efficiency.training.provenance import Provenance
from algorithmic_efficiency.workload_spec import WorkloadSpec

T = TypeVar("T")

_log = logging.getLogger(__name__)


def identify_workloads(plan: StudyPlan, may_convert: bool) -> dict[str, Identity]:
    """Opens each workload's data, and raises one InputError for all that is missing.

    Unless `may_convert`, a workload whose official folder has yet to be converted is left out.
    """
    shared, found, problems = plan.shared, {}, []
    for rules in plan.workloads.values():
        try:
            if not may_convert and _needs_conversion(rules.spec, shared):
                continue
            data_hash = open_data(shared, rules.spec).content_hash
        except InputError as error:
            problems.append(str(error))
            continue
        data = identity.of_data(data_hash, shared.workload_options, shared.batch_size)
        found[rules.spec.name] = data | identity.of_task(rules.spec, rules.goal, shared.eval_splits)
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return found


def _needs_conversion(spec: WorkloadSpec, config: RunConfig) -> bool:
    if spec.defined_at:
        return False
    preparer = registry.workload_module(spec, "prepare")
    recipe, data_dir = preparer.RECIPES[spec.dataset], Path(config.data_dir)
    if isinstance(recipe, External):
        try:
            locate.existing_folder(spec, preparer, data_dir)
        except InputError:
            if locate.convertible(recipe, data_dir, {}):
                return True
            raise
    return False


@dataclasses.dataclass(frozen=True)
class _Inspection:
    source_hash: str
    warnings: list[str]
    # Of the defined workloads, as that process has imported them.
    data_hashes: dict[str, str]


def ask(
    run: RunTask,
    name: str,
    question: Callable[[RunTask, Path], None],
    answer_type: type[T],
    launcher: Launcher,
    slot: Slot,
) -> T:
    """Calls `question` in another process, and reads the JSON that it writes to its path."""
    run = dataclasses.replace(run, config=dataclasses.replace(run.config, device="cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        answer, output = Path(scratch, "answer"), Path(scratch, "output")
        task = functools.partial(exit_status_of, functools.partial(question, run, answer))
        framework = run.config.framework
        launcher.start(task, framework=framework, ranks=1, slot=slot, output=output).wait()
        if not answer.exists():
            raise InputError(f"{name} cannot run: {_error_tail(output)}")
        return json_files.read(answer, answer_type)


def load_submission(run: RunTask, process: RunProcess) -> submission.Submission:
    """Imports the submission as its trials will."""
    # A submission may ask about its run while it is being imported.
    process.start_backend()
    source = finding.find_source(run.inline or run.config.submission_path, run.config.framework)
    Provenance(process.tracker, None).watch_submission(source, run.config)
    return submission.load(source)


def identify_submission(
    plan: StudyPlan, competitor: Competitor, launcher: Launcher, slot: Slot, ranks: int
) -> Identity:
    """Imports the submission in another process, and checks that its batch sizes suit `ranks`."""
    batch_size = plan.sample_config(competitor).batch_size
    run = competitor.task(dataclasses.replace(plan.shared, batch_size=batch_size))
    inspect = functools.partial(_inspect, list(plan.workloads), ranks)
    found = ask(run, competitor.name, inspect, _Inspection, launcher, slot)
    for workload, data_hash in found.data_hashes.items():
        workload_file.check_data_repeats(workload, data_hash)
    for warning in found.warnings:
        _log.warning("%s: %s", competitor.name, warning)
    return Identity(
        submission_hash=found.source_hash, search_space_hash=competitor.search_space_hash
    )


def _inspect(workloads: list[str], ranks: int, run: RunTask, answer: Path) -> None:
    """Runs in that other process, and writes an `_Inspection` to `answer`."""
    config, warnings, hashes = run.config, [], {}
    with RunProcess(config, os.environ) as process:
        functions = load_submission(run, process)
        for workload in workloads:
            process.import_workload(workload)
            spec = resolved_rules.resolve(dataclasses.replace(config, workload=workload)).spec
            if spec.defined_at:
                hashes[spec.defined_at] = workload_file.description(spec.defined_at).data_hash
            size, stages = functions.batch_size(spec), functions.pipeline_stages(spec)
            if ranks % stages or size % (ranks // stages):
                raise InputError(
                    f"--ranks={ranks} does not suit its batch size of {size} and {stages} pipeline "
                    f"stage(s) on {spec.name}. Change --ranks or --batch_size."
                )
            if config.micro_batches != "auto":
                check_micro_batches(int(config.micro_batches), size * stages // ranks, stages)
            if not config.batch_size and (warning := describe_ignored_batch_size(functions, spec)):
                warnings.append(warning)
    json_files.write(answer, vars(_Inspection(functions.source_hash, warnings, hashes)))


def code_folders(plan: StudyPlan) -> Iterator[tuple[Owner, str, Path | None]]:
    """Yields the name of each submission and workload, with its folder if it has one."""
    for competitor in plan.competitors:
        file = finding.file_of(competitor.source)
        yield "submission", competitor.name, file.parent if file else None
    for workload, rules in plan.workloads.items():
        yield "workload", rules.spec.name, registry.own_workload_folder(workload)


def check_dependencies(recorded: Dependencies, owner: Owner, folder: Path | None) -> None:
    """Raises InputError if a file or a package that earlier trials have used has changed."""
    tracker = Tracker({owner: folder} if folder else {})
    tracker.expect(recorded, SharedDependencies.since, SharedDependencies.way_on)


def smoke_test(
    plan: StudyPlan,
    competitor: Competitor,
    launcher: Launcher,
    slot: Slot,
    ranks: int,
    device: str,
    process_per_device: bool,
) -> None:
    """Trains for two steps and evaluates, on the first workload or on its mini."""
    config = plan.sample_config(competitor)
    spec = plan.workloads[config.workload].spec
    if stand_in := _small_stand_in(spec):
        spec = stand_in
        try:
            open_data(config, spec)
        except InputError as error:
            _log.warning("%s is not tried before the study. %s", competitor.name, error)
            return
        # Two show whether the submission can run in micro-batches, and fit any mini's batch.
        count = 1 if config.micro_batches == "1" else 2
        config = dataclasses.replace(
            config,
            workload=spec.name,
            micro_batches=str(count),
            budget_scale=1,
            benchmark_version=None,
            workload_targets=None,
            workload_options=(),
            batch_size=math.ceil((spec.batch_size or 1) / (ranks * count)) * ranks * count,
            eval_batch_size=None,
        )
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output")
        config = dataclasses.replace(
            config,
            experiment_dir=scratch,
            experiment_name="smoke",
            max_global_steps=2,
            eval_splits=("validation",),
            device=device,
            torch_compile=False,
            use_wandb=False,
        )
        task = competitor.task(config)
        processes = launcher.start(
            task,
            framework=config.framework,
            ranks=ranks,
            slot=slot,
            output=output,
            process_per_device=process_per_device,
        )
        if processes.wait():
            raise InputError(
                f"{competitor.name} fails within two steps of {spec.name}: {_error_tail(output)}\n"
                "`algoeff check` tells more. If it can only run on the real workloads or on the "
                "cluster's nodes, pass --nosmoke_test."
            )


def _small_stand_in(spec: WorkloadSpec) -> WorkloadSpec | None:
    """Returns the workload with a full-size one's code and bundled data, if there is one."""
    if spec.bundled_data or spec.custom_goal:
        return None
    family = (other for other in registry.workloads().values() if other.base == spec.base)
    return next((other for other in family if other.bundled_data), None)


def _error_tail(output: Path) -> str:
    """Returns the error that ends a process's output, with the line that raised it if shown."""
    _, marker, message = f"\n{text.tail(output)}".rpartition("\nerror: ")
    if marker:
        return message.strip()
    lines = message.strip().splitlines()
    frames = [number for number, line in enumerate(lines) if line.lstrip().startswith('File "')]
    return "\n" + "\n".join(lines[frames[-1] if frames else -1 :])
