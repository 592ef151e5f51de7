"""All checks of one submission in one framework."""

import dataclasses
from pathlib import Path

from algorithmic_efficiency import rules
from algorithmic_efficiency.check import resuming, verdicts
from algorithmic_efficiency.check.launch import DEVICES, Job, Launch
from algorithmic_efficiency.check.results import Result
from algorithmic_efficiency.check.subject import Subject
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.data import locate
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.workload_spec import WorkloadSpec

# The run goes through the whole schedule, and under self-tuning beyond it, as a long one does.
_STEP_HINT = 400
# A prime, so that a counter that is lost on resuming does not happen to be back at its start.
_EVAL_PERIOD_STEPS = 53
_MOST_RANKS = 8


def data_dir(mini: WorkloadSpec, scratch: Path) -> Path:
    """The mini's data: that in the cache, or else a copy that goes with the scratch folder."""
    preparer = registry.workload_module(mini, "prepare")
    try:
        return locate.existing_folder(mini, preparer, scratch)
    except InputError:
        folder = locate.destination(mini.dataset, scratch)
        locate.make_bundled(folder, mini.dataset, preparer.RECIPES[mini.dataset])
        return folder


def examine(subject: Subject, base: RunConfig, timeout_s: int) -> dict[str, Result]:
    """`base` names the workload, its data and the scratch folder."""
    goal = rules.default_version(base.workload).goals[base.workload]
    folder = Path(base.experiment_dir, subject.framework)
    folder.mkdir()
    config = dataclasses.replace(
        base,
        submission_path=str(subject.file.resolve()),
        framework=subject.framework,
        experiment_dir=str(folder),
        tuning_ruleset="external" if subject.space else "self",
        tuning_search_space=str(subject.space) if subject.space else None,
        rng_seed=0,
        device="cpu",
        torch_compile=False,
        workload_options=(f"step_hint={_STEP_HINT}",),
        eval_period_steps=_EVAL_PERIOD_STEPS,
        # Out of reach, so that the run goes on to the end of its budget.
        validation_target=1000.0 if goal.higher_is_better else -1.0,
    )
    ranks = DEVICES if subject.framework == "pytorch" else 1
    job = Job(config=config, folder=folder / "notes", ranks=ranks, timeout_s=timeout_s)
    whole = Launch(job)
    stages = max((note["count"] for note in whole.notes("stages")), default=1)
    if 1 < ranks < stages <= _MOST_RANKS:
        whole = Launch(dataclasses.replace(job, folder=folder / "stages", ranks=stages))
    return verdicts.judge(whole, subject.point) | {"resuming": resuming.judge(whole)}
