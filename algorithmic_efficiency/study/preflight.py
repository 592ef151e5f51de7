"""Finding missing data and broken submissions before the first trial."""

import dataclasses
import json
import logging
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.data import locate
from algorithmic_efficiency.data.recipe import External
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.study import books, processes
from algorithmic_efficiency.study.design import Design, Entry
from algorithmic_efficiency.study.slots import Slot
from algorithmic_efficiency.training import runner
from algorithmic_efficiency.workload_spec import WorkloadSpec

_log = logging.getLogger(__name__)


def workload_facts(design: Design, may_convert: bool) -> dict[str, dict[str, Any]]:
    """What must stay the same about each workload. Reports all missing data at once."""
    template, facts, problems = design.template, {}, []
    for conditions in design.workloads.values():
        spec = conditions.spec
        try:
            data_hash = _data_hash(spec, template, may_convert)
        except InputError as error:
            problems.append(str(error))
            continue
        facts[spec.name] = {
            "the data's content hash": data_hash,
            "the source hash": spec.source_hash,
            **dataclasses.asdict(conditions.goal),
            "--workload_options": sorted(template.workload_options),
            "--batch_size": template.batch_size,
            "--eval_splits": template.eval_splits,
        }
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return facts


def _data_hash(spec: WorkloadSpec, config: RunConfig, may_convert: bool) -> str | None:
    """None for an official folder that has yet to be converted."""
    preparer = registry.workload_module(spec, "prepare")
    recipe, data_dir = preparer.RECIPES[spec.dataset], Path(config.data_dir)
    if not may_convert and isinstance(recipe, External):
        try:
            locate.existing_folder(spec, preparer, data_dir)
        except InputError:
            if locate.convertible(recipe, data_dir, {}):
                return None
            raise
    return runner.open_data(config, spec).content_hash[:16]


def submission_facts(design: Design, entry: Entry, ranks: int) -> dict[str, Any]:
    """Imports the submission in another process, and asks it for its batch sizes."""
    config = dataclasses.replace(design.template, submission_path=entry.path, device="cpu")
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "hash")
        request = {"config": dataclasses.asdict(config), "workloads": list(design.workloads)}
        done = subprocess.run(
            [sys.executable, "-m", f"{__package__}.inspection", str(ranks), str(answer)],
            input=json.dumps(request),
            env=processes.environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        if not answer.exists():
            raise InputError(f"{entry.name} cannot run: {_last_words(done.stdout)}")
        return {"the source hash": answer.read_text(), "the search space's hash": entry.space_hash}


def smoke_test(design: Design, entry: Entry, ranks: int, slot: Slot, device: str) -> None:
    """Two steps and an evaluation on the first workload, or on its mini."""
    workload, conditions = next(iter(design.workloads.items()))
    config, spec = design.template, conditions.spec
    if (
        not spec.bundled_data
        and not spec.custom_goal
        and f"{spec.base}_mini" in registry.workloads()
    ):
        spec = registry.workload(workload := f"{spec.base}_mini")
        try:
            _data_hash(spec, config, may_convert=True)
        except InputError as error:
            _log.warning("%s is not tried before the study. %s", entry.name, error)
            return
        config = dataclasses.replace(
            config,
            benchmark_version=None,
            workload_targets=None,
            workload_options=(),
            batch_size=math.ceil((spec.batch_size or 1) / ranks) * ranks,
            eval_batch_size=None,
        )
    with tempfile.TemporaryDirectory() as scratch:
        space, log = Path(scratch, "point.json"), Path(scratch, "output")
        if entry.deals:
            space.write_text(json.dumps(entry.deals[0][:1]))
        config = dataclasses.replace(
            config,
            submission_path=entry.path,
            workload=workload,
            experiment_dir=scratch,
            experiment_name="smoke",
            tuning_search_space=str(space) if entry.deals else None,
            num_tuning_trials=1,
            max_global_steps=2,
            eval_splits=("validation",),
            device=device,
            torch_compile=False,
            use_wandb=False,
        )
        if processes.Processes(config, ranks, slot, log).wait():
            raise InputError(
                f"{entry.name} fails within two steps of {spec.name}: "
                f"{_last_words(books.tail(log))}\n"
                "`algoeff check` tells more. If it can only run on the real workloads or on the "
                "cluster's nodes, pass --nosmoke_test."
            )


def _last_words(output: str) -> str:
    """The message that ends a process's output, with the place that raised it if there is one."""
    _, marker, message = f"\n{output}".rpartition("\nerror: ")
    if marker:
        return message.strip()
    lines = message.strip().splitlines()
    frames = [number for number, line in enumerate(lines) if line.lstrip().startswith('File "')]
    return "\n" + "\n".join(lines[frames[-1] if frames else -1 :])
