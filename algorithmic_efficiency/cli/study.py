"""Runs submissions x workloads x studies x trials, then writes the leaderboard and the report.

The same command again continues where it stopped, and runs only what is new.

Example:
  algoeff study --submissions=nadamw,my_optimizer.py --workloads=mini --framework=pytorch \\
      --tuning_ruleset=self --num_studies=3 --experiment_dir=runs/race
"""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from algorithmic_efficiency.cli import many_trials
from algorithmic_efficiency.config.score import ScoreConfig
from algorithmic_efficiency.distributed.signals import Interrupted
from algorithmic_efficiency.errors import InputError

if TYPE_CHECKING:
    from algorithmic_efficiency.study.books import Standing
    from algorithmic_efficiency.study.design import Design

_RUN_FLAGS = (
    *("tuning_ruleset", "benchmark_version", "workload_targets", "validation_target"),
    *("max_global_steps", "eval_period_steps", "eval_splits", "stop_when_beaten", "use_wandb"),
)

_log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    def switch(name: str, default: bool, help: str) -> None:
        flags.DEFINE_boolean(name, default, help, flag_values=values)

    many_trials.define_flags(values, _RUN_FLAGS)
    flags.DEFINE_list(
        "submissions", [], "Required. Each is a name, a path, or NAME=PATH.", flag_values=values
    )
    flags.DEFINE_list(
        "workloads",
        [],
        "Required. Names, folders of your own, or a suite: mini, qualification or full.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "num_studies", None, "Default: as the rules ask.", 1, 1000, flag_values=values
    )
    flags.DEFINE_string(
        "tuning_search_space", None, "For submissions whose folder has none.", flag_values=values
    )
    flags.DEFINE_enum(
        "score_on", "seconds", ["seconds", "steps"], "What the race is in.", flag_values=values
    )
    switch("validation_only", False, "Evaluate only validation, and stop at its target.")
    switch("dry_run", False, "Print the plan and its worst-case cost, check it, and run nothing.")
    switch("status", False, "Show how the study in --experiment_dir stands, and run nothing.")
    switch("wait", True, "With --slurm --nowait, leave once the jobs are sent.")


def main(values: flags.FlagValues) -> int:
    from algorithmic_efficiency.study import design, driver, view

    if values.status:
        many_trials.require(values, "study", "experiment_dir")
        print(driver.status(Path(values.experiment_dir).expanduser()))
        return 0
    many_trials.require(values, "study", "submissions", "workloads", "framework", "experiment_dir")
    template = many_trials.template(values)
    if values.validation_only:
        template = dataclasses.replace(template, eval_splits=("validation",))
    submissions, workloads = (many_trials.names(values, n) for n in ("submissions", "workloads"))
    study = design.make(template, submissions, workloads, values.num_studies)
    _check_scorable(study, values.score_on)
    runner = driver.Driver(study, many_trials.resources(values))
    print(runner.plan(), flush=True)
    if values.dry_run:
        runner.check()
        print("The data and the submissions are ready.")
        return 0
    try:
        standings = runner.run(values.wait)
    except Interrupted as stop:
        _log.warning("%s. The same command continues the study.", stop)
        return stop.exit_status
    if values.slurm and not values.wait:
        print("Follow it with --status. The same command scores it when it is done.")
        return 0
    print()
    _score(study, standings, values.score_on)
    return many_trials.report_unfinished(
        standings, view.details(standings, runner.books, ["failed"])
    )


def _check_scorable(study: "Design", score_on: str) -> None:
    for conditions in study.workloads.values():
        if conditions.goal.validation_target is None:
            raise InputError(
                f"{conditions.spec.name} has no target. Set one with `algoeff calibrate` and pass "
                "its file as --workload_targets, or pass --validation_target."
            )
        if (
            score_on == "steps"
            and study.template.stop_when_beaten
            and not conditions.goal.budget_steps
        ):
            raise InputError(
                f"--stop_when_beaten goes by seconds on {conditions.spec.name}, and would change "
                "a score in steps. Drop it, or --score_on=steps."
            )
    if study.template.validation_target is not None and len(study.workloads) > 1:
        raise InputError("--validation_target suits one workload. Use --workload_targets.")


def _score(study: "Design", standings: Mapping[str, "Standing"], score_on: str) -> None:
    from algorithmic_efficiency.scoring import pipeline
    from algorithmic_efficiency.study.design import SCORES

    template = study.template
    evaluated = [
        key.split("/")
        for key, standing in standings.items()
        if standing.summary and (standing.state == "done" or standing.summary.global_step)
    ]
    if not evaluated:
        return
    workloads = [
        conditions.spec.name
        for conditions in study.workloads.values()
        if not conditions.spec.custom_goal
        or any(parts[2] == f"{conditions.spec.name}_{template.framework}" for parts in evaluated)
    ]
    options = ScoreConfig(
        submission_directory=str(study.folder),
        include_submissions=tuple(dict.fromkeys(parts[0] for parts in evaluated)),
        benchmark_version=template.benchmark_version,
        self_tuning_ruleset=template.tuning_ruleset == "self",
        workload_targets=template.workload_targets or None,
        workloads=tuple(workloads),
        score_on=score_on,
        # The leaderboard's rule could have chosen a trial that was stopped.
        trial_rule="fastest" if template.stop_when_beaten else "leaderboard",
        output_dir=str(study.folder / SCORES),
        compute_performance_profiles=True,
    )
    pipeline.run(options)
