"""A study or a calibration from start to end, for the Python API and the command line alike."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from algorithmic_efficiency import rules
from algorithmic_efficiency.config.score import ScoreConfig
from algorithmic_efficiency.config.study import CalibrationConfig, ContestOptions, StudyConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.results import layout
from algorithmic_efficiency.rules import targets_file
from algorithmic_efficiency.study import display, statuses
from algorithmic_efficiency.study.calibration import Calibration
from algorithmic_efficiency.study.plan import StudyPlan, make_plan, shared_options
from algorithmic_efficiency.study.runner import StudyRunner
from algorithmic_efficiency.study.statuses import Statuses
from algorithmic_efficiency.study.store import StudyStore

_log = logging.getLogger(__name__)


class StudyOutcome(NamedTuple):
    folder: Path
    # Of the trials that have begun. One that crashed at its start has left no such folder.
    trial_folders: list[Path]
    # False if trials that were waited for have failed or were stopped from outside.
    succeeded: bool = True


def run_study(
    options: Mapping[str, Any], inline: Mapping[str, InlineSubmission] | None = None
) -> StudyOutcome:
    """Plans, runs and scores a study. `inline` has those of its submissions that have no file."""
    if options.get("status"):
        return show_status(StudyConfig, options)
    config = StudyConfig.from_keywords(options)
    submissions = [(inline or {}).get(name, name) for name in config.submissions]
    plan = make_plan(shared_options(config), submissions, config.workloads, config.num_studies)
    _check_can_be_scored(plan, config)

    with Launcher() as launcher:
        runner = StudyRunner(plan, config, launcher)
        return carry_out(runner, config, lambda now: _score(plan, now, config.score_on))


def carry_out(
    runner: StudyRunner, config: ContestOptions, report: Callable[[Statuses], None]
) -> StudyOutcome:
    """Shows the plan, runs it and calls `report`, as far as --dry_run and --wait allow."""
    terminal.show(runner.describe_plan())
    if config.dry_run:
        runner.check()
        terminal.show("The data and the submissions are ready.")
        return StudyOutcome(runner.store.study_folder, [])
    now = runner.run(config.wait)
    if config.slurm and not config.wait:
        terminal.show("Follow it with --status. The same command scores it when it is done.")
        return outcome_of(runner.store, now)

    terminal.show()
    report(now)
    problems = display.describe_unfinished(now, runner.store)
    for problem in problems:
        _log.error("%s", problem)
    return outcome_of(runner.store, now, succeeded=not problems)


def outcome_of(store: StudyStore, now: Statuses, succeeded: bool = True) -> StudyOutcome:
    paths = [path for path in sorted(now) if now[path].summary or now[path].state == "failed"]
    begun = list(map(store.trial_folder, paths))
    return StudyOutcome(store.study_folder, begun, succeeded)


def show_status(config_class: type[ContestOptions], options: Mapping[str, Any]) -> StudyOutcome:
    config_class.require({"experiment_dir": options.get("experiment_dir")})
    store, command = StudyStore(Path(options["experiment_dir"]).expanduser()), config_class.command
    if not (trials := store.trials()):
        raise InputError(
            f"{store.study_folder} holds no {command}. "
            f"Name a folder that `algoeff {command}` has used."
        )
    now = statuses.read(store, dict.fromkeys(trials))
    terminal.show(display.describe_status(now, store))
    return outcome_of(store, now)


def _check_can_be_scored(plan: StudyPlan, config: StudyConfig) -> None:
    for workload in plan.workloads.values():
        if workload.goal.validation_target is None:
            raise InputError(
                f"{workload.spec.name} has no target. Set one with `algoeff calibrate` and pass "
                "its file as --workload_targets, or pass --validation_target."
            )
        stops_by_seconds = config.stop_when_beaten and not workload.budget.counts_steps
        if stops_by_seconds and config.score_on == "steps":
            raise InputError(
                f"--stop_when_beaten goes by seconds on {workload.spec.name}, and would change "
                "a score in steps. Drop it, or --score_on=steps."
            )
    if config.validation_target is not None and len(plan.workloads) > 1:
        raise InputError("--validation_target suits one workload. Use --workload_targets.")


def _score(plan: StudyPlan, now: Statuses, score_on: str) -> None:
    from algorithmic_efficiency.scoring import pipeline

    shared = plan.shared
    trained = [
        path
        for path, status in now.items()
        if status.state in ("done", "failed") or (status.summary and status.summary.global_step)
    ]
    if not trained:
        return
    # The scorer knows a user's own workload only from its logs.
    workloads = [
        spec.name
        for spec in (workload.spec for workload in plan.workloads.values())
        if not spec.custom_goal or any(path.workload == spec.name for path in trained)
    ]
    config = ScoreConfig(
        submission_directory=str(plan.folder),
        include_submissions=tuple(dict.fromkeys(path.submission for path in trained)),
        benchmark_version=shared.benchmark_version,
        self_tuning_ruleset=shared.tuning_ruleset == "self",
        workload_targets=shared.workload_targets,
        workloads=tuple(workloads),
        score_on=score_on,
        # The leaderboard's rule could have chosen a trial that was stopped.
        trial_rule="fastest" if shared.stop_when_beaten else "leaderboard",
        output_dir=str(plan.folder / layout.SCORES),
        compute_performance_profiles=True,
    )
    pipeline.run(config)


def run_calibration(config: CalibrationConfig) -> Path:
    """Calibrates a workload, and returns the targets file that now has its goal."""
    output = Path(config.output or Path(config.experiment_dir, "targets.json")).expanduser()
    # A file that could not be added to is refused before the first trial.
    targets_file.content_to_extend(output, rules.default_goal)
    with Launcher() as launcher:
        calibration = Calibration(config, launcher)
        goal, record = calibration.run()
    targets_file.add(output, calibration.workload, goal, rules.default_goal, record)

    terminal.show(
        f"{calibration.workload}: validation {goal.metric} {goal.validation_target} within "
        f"{goal.budget_steps} steps, evaluated every {goal.eval_period_steps}."
    )
    rows = [
        (name, ", ".join(map(str, runs["steps_to_target"])))
        for name, runs in record["finalists"].items()
    ]
    terminal.show(terminal.table(("baseline", "steps to the target, by seed"), rows))
    terminal.show(terminal.plain(f"Use it with --workload_targets={output}"))
    return output
