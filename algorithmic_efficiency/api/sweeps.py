"""A sweep from start to end, for the Python API and the command line alike."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from algorithmic_efficiency.api import studies
from algorithmic_efficiency.api.studies import StudyOutcome
from algorithmic_efficiency.config.sweep import SweepConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.results import layout
from algorithmic_efficiency.study import metric
from algorithmic_efficiency.study.runner import StudyRunner
from algorithmic_efficiency.study.statuses import Statuses
from algorithmic_efficiency.study.store import StudyStore
from algorithmic_efficiency.study.sweep_grid import Grid
from algorithmic_efficiency.study.sweep_plan import SweepPlan, SweepPlanner

_log = logging.getLogger(__name__)


def run_sweep(
    options: Mapping[str, Any], inline: Mapping[str, InlineSubmission] | None = None
) -> StudyOutcome:
    """Plans, runs and reports a sweep. `inline` has those of its submissions that have no file."""
    if options.get("status"):
        return studies.show_status(SweepConfig, options)
    config = SweepConfig.from_keywords(options)
    submissions = [(inline or {}).get(name, name) for name in config.submissions]
    config = _with_earlier_splits(config)
    planner = SweepPlanner(config, submissions, config.workloads)
    grid = Grid(config, planner.base)
    for rules in planner.base.workloads.values():
        metric.choose(config.metric, rules)

    with Launcher() as launcher:
        planner.prepare(launcher)
        # The report's libraries take a second to import, and now there is nothing else to do.
        from algorithmic_efficiency.api import sweep_results  # noqa: F401

        planner.inspect(launcher, grid.hparams_by_submission())
        grid.check(planner.starts)
        plan = planner.plan(grid.requests)
        runner = StudyRunner(plan, config, launcher)
        return studies.carry_out(runner, config, lambda now: _report(config, grid, plan, now))


def _with_earlier_splits(config: SweepConfig) -> SweepConfig:
    """All trials in a folder evaluate the same splits, but --metric may move among them."""
    record = StudyStore(Path(config.experiment_dir).expanduser()).read()
    earlier = {split for own in record.workloads.values() for split in own.get("eval_splits", ())}
    if record.settings.get("command") != config.command or not earlier:
        return config
    if lacking := [split for split in config.eval_splits if split not in earlier]:
        raise InputError(
            f"--metric or --eval_splits asks for the {lacking[0]} split, which the trials in "
            f"{config.experiment_dir} do not evaluate. Choose another --experiment_dir."
        )
    return dataclasses.replace(config, eval_splits=tuple(earlier))


def _report(config: SweepConfig, grid: Grid, plan: SweepPlan, now: Statuses) -> None:
    from algorithmic_efficiency.api import sweep_results
    from algorithmic_efficiency.scoring.sweep import outputs, wording

    if not any(status.summary for status in now.values()):
        return
    results = sweep_results.collect(config, grid, plan, now)
    terminal.show(f"{outputs.describe(results)}\n")
    for warning in (*results.warnings, *(w for g in results.grids for w in wording.warnings(g))):
        _log.warning("%s", terminal.plain(warning))
    report = outputs.write(results, plan.folder / layout.RESULTS)
    terminal.show(terminal.plain(f"Report: {report}"))
