"""Reading a sweep's trials into the points that its report is about."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from algorithmic_efficiency.api.results import Results
from algorithmic_efficiency.config.sweep import SweepConfig
from algorithmic_efficiency.config.values import varying
from algorithmic_efficiency.results.layout import TrialPath
from algorithmic_efficiency.scoring.sweep import wording
from algorithmic_efficiency.scoring.sweep.outputs import SweepResults
from algorithmic_efficiency.scoring.sweep.points import Point, WorkloadGrid
from algorithmic_efficiency.study import metric as metrics
from algorithmic_efficiency.study.statuses import Statuses
from algorithmic_efficiency.study.sweep_grid import Grid
from algorithmic_efficiency.study.sweep_plan import SweepPlan


def collect(config: SweepConfig, grid: Grid, plan: SweepPlan, now: Statuses) -> SweepResults:
    """Reads the trials of the grid that was asked for. The folder may hold others."""
    folders = {path: str(plan.folder / str(path)) for path in plan.trials}
    begun = [path for path in sorted(now) if now[path].summary or now[path].state == "failed"]
    results = Results.of_trials(plan.folder, [folders[path] for path in begun])
    trials, evaluations = results.trials, results.evaluations.copy()
    batch_sizes = {
        folders[path]: summary.identity.get("batch_size")
        for path in begun
        if (summary := now[path].summary)
    }
    if len(evaluations):
        evaluations["examples"] = evaluations["counted_steps"] * evaluations["folder"].map(
            batch_sizes
        )
    grids = [
        _workload_grid(config, grid, plan, workload, folders, trials, evaluations)
        for workload in plan.workloads
    ]
    return SweepResults(
        grids=grids,
        trials=trials,
        evaluations=evaluations,
        steps=results.steps if config.diagnostics_every else pd.DataFrame(),
        description=_describe(plan),
        fixed={
            name: _fixed_values(name, now)
            for name in dict.fromkeys(request.submission for request in grid.requests)
        },
        warnings=list(_warnings(trials, now)),
    )


def _workload_grid(
    config: SweepConfig,
    grid: Grid,
    plan: SweepPlan,
    workload: str,
    folders: dict[TrialPath, str],
    trials: pd.DataFrame,
    evaluations: pd.DataFrame,
) -> WorkloadGrid:
    rules = plan.workloads[workload]
    own = evaluations[evaluations["workload"] == rules.spec.name]
    metric, sign = chosen = metrics.choose(config.metric, rules)
    logged = [name for name in own if own[name].notna().any()]
    if (
        "finished" in {*trials["status"][trials["workload"] == rules.spec.name]}
        and metric not in logged
    ):
        raise metrics.not_logged(chosen, rules.spec.name, logged)
    last = trials.get(metric, np.full(len(trials), math.nan))
    finals = {
        folder: value if status == "finished" and math.isfinite(value) else -sign * math.inf
        for folder, status, value in zip(trials["folder"], trials["status"], last, strict=True)
        if status in ("finished", "diverged")
    }
    points = []
    for index, request in enumerate(grid.requests):
        if request.workload == workload:
            values, paths = request.point.columns, [folders[path] for path in plan.paths(index)]
            point = Point(
                submission=request.submission,
                conditions={axis: values[axis] for axis in grid.conditions(workload)},
                hparams={
                    axis: values[axis]
                    for axis in grid.hyperparameters(request.submission, workload)
                },
                folders=paths,
                finals=np.array([finals.get(path, math.nan) for path in paths]),
            )
            points.append(point)
    first = own[own["global_step"] == 1][metric] if metric in own else pd.Series(dtype=float)
    return WorkloadGrid(
        workload=rules.spec.name,
        metric=metric,
        sign=sign,
        untrained=float(first.median()) if first.notna().any() else math.nan,
        points=points,
    )


def _fixed_values(submission: str, now: Statuses) -> dict[str, Any]:
    """Returns the hyperparameters that all of the submission's trials have had."""
    used = [
        status.summary.hyperparameters or {}
        for path, status in now.items()
        if status.summary and path.submission == submission
    ]
    differing = varying(used)
    return {name: value for own in used[:1] for name, value in own.items() if name not in differing}


def _describe(plan: SweepPlan) -> str:
    points = [request.point for request in plan.requests]
    differing = varying(point.columns for point in points)
    shared = {
        name: value
        for name, value in points[0].columns.items()
        if name not in differing and value is not None and all(name in p.columns for p in points)
    }
    count = f"{len(plan.trials):,} trials at {len(points):,} points, in {plan.shared.framework}."
    return f"{count} All have {wording.assignments(shared)}." if shared else count


def _warnings(trials: pd.DataFrame, now: Statuses) -> Iterator[str]:
    if "counted_steps" in trials:
        for name in trials[trials["counted_steps"] > trials["global_step"]]["submission"].unique():
            yield (
                f"{name} draws more than one batch in a step, so it has seen more data in the same "
                "steps. Compare it by examples."
            )
    for name in dict.fromkeys(
        path.submission
        for path, status in now.items()
        if status.summary and status.summary.end_reason == "submission"
    ):
        yield f"{name} has declared its training complete before the last step."
    if count := sum(bool(s.summary and s.summary.clock_warnings) for s in now.values()):
        yield (
            f"The clock of {count} trial(s) was disturbed, so their seconds are not reliable. "
            "Their losses are."
        )
