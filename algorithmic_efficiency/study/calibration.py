"""Finding a workload's goal, by one procedure that no single algorithm decides.

1. Each baseline is tuned, for the whole budget and with no target.
2. The best points of the two best baselines, the finalists, are run again on new seeds.
3. The target is the best value that all these runs have reached by two thirds of the budget, or
   by an earlier deadline if the seed would decide too much of the time to that value.
4. If they typically reach it in its first third, the budget shrinks and steps 2 and 3 are repeated.
"""

import dataclasses
import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency import rules
from algorithmic_efficiency.config.study import CalibrationConfig
from algorithmic_efficiency.errors import InputError, TrialsFailedError
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.results import eval_log, layout
from algorithmic_efficiency.rules import Goal, seeds, targets_file
from algorithmic_efficiency.rules.search_space import Point
from algorithmic_efficiency.study import display, target_choice
from algorithmic_efficiency.study.plan import StudyPlan, make_plan, shared_options
from algorithmic_efficiency.study.runner import StudyRunner
from algorithmic_efficiency.study.store import StudyStore
from algorithmic_efficiency.study.target_choice import DEADLINE, EVALUATIONS, TOO_EARLY, Curve

_FINALISTS = 2
# As a level, a target that no run reaches.
_UNREACHABLE = 1e30

_log = logging.getLogger(__name__)


class Calibration:
    def __init__(self, config: CalibrationConfig, launcher: Launcher) -> None:
        self._config, self._launcher = config, launcher
        plan = make_plan(shared_options(config), config.baselines, [config.workload], 1)
        if len(plan.workloads) > 1:
            raise InputError(f"{config.workload} is a suite. Calibrate one workload at a time.")
        (usual,) = plan.workloads.values()
        self.workload, self._usual_goal = usual.spec.name, usual.goal

    def run(self) -> tuple[Goal, dict[str, Any]]:
        """Returns the goal, and a record of how it was found, for the targets file."""
        config = self._config
        budget = target_choice.round_budget(config.steps or self._usual_goal.step_hint)
        tuning, curves = self._run_stage(f"tuning_{budget}", budget, None)
        finalists = _finalists(tuning, curves, budget)
        # Only once: where the seeds differ widely, the typical run is early in any budget.
        for may_shorten in (True, False):
            reruns, curves = self._run_stage(f"seeds_{budget}", budget, finalists)
            if (level := target_choice.choose_level(curves.values(), budget)) is None:
                raise InputError(
                    f"The baselines do not reliably improve on an untrained model of "
                    f"{self.workload} within {budget} steps. Raise --steps or "
                    "--num_tuning_trials, or check the data."
                )
            steps = {name: [c.steps_to(level) for c in own] for name, own in curves.items()}
            typical = statistics.median(step for own in steps.values() for step in own)
            if typical >= TOO_EARLY * budget or target_choice.shorter_budget(typical) >= budget:
                break
            if may_shorten:
                _log.info("The target falls after %d of %d steps. Shortening.", typical, budget)
                budget = target_choice.shorter_budget(typical)
        else:
            _log.warning("The target of %s still falls early in its budget.", self.workload)
        assert level is not None
        data = StudyStore(reruns.folder).read().workloads[self.workload]
        return self._goal(level, budget), {
            "framework": tuning.shared.framework,
            "data_hash": data["data_hash"],
            "workload_options": data["workload_options"],
            "batch_size": data["batch_size"],
            "baselines": [competitor.name for competitor in tuning.competitors],
            "num_tuning_trials": config.num_tuning_trials,
            "rng_seed": config.rng_seed,
            "finalists": {
                name: {"hyperparameters": point, "steps_to_target": [*map(int, steps[name])]}
                for name, point in finalists.items()
            },
        }

    def _goal(self, level: float, budget: int) -> Goal:
        usual = self._usual_goal
        goal = rules.goal_in_steps(
            usual.metric, usual.sign * level, steps=budget, eval_period=budget // EVALUATIONS
        )
        return dataclasses.replace(goal, better=usual.better)

    def _run_stage(
        self, title: str, budget: int, points: Mapping[str, Point] | None
    ) -> tuple[StudyPlan, dict[str, list[Curve]]]:
        """Runs a study with no target: of the search spaces, or of `points` on each seed."""
        config = self._config
        folder = Path(config.experiment_dir).expanduser() / self.workload / title
        targets = folder / layout.STUDY_RECORDS / "targets.json"
        goal = self._goal(_UNREACHABLE, budget)
        targets_file.add(targets, self.workload, goal, rules.default_goal)
        shared = shared_options(
            config,
            experiment_dir=str(folder),
            workload_targets=str(targets),
            eval_splits=("validation",),
            # A point that was lucky on the tuning seed must not meet that seed again.
            rng_seed=seeds.derive_seed(config.rng_seed, points is not None),
        )
        num_studies = config.num_seeds if points else 1
        plan = make_plan(shared, config.baselines, [config.workload], num_studies)
        if points:
            finalists = [
                dataclasses.replace(
                    competitor,
                    points_by_study=[[point]] * num_studies,
                    search_space_hash=repr(point),
                )
                for competitor in plan.competitors
                if (point := points.get(competitor.name)) is not None
            ]
            plan = dataclasses.replace(plan, competitors=finalists)
            # These points have already run.
            config = dataclasses.replace(config, smoke_test=False)

        runner = StudyRunner(plan, config, self._launcher)
        what = f"{', '.join(points)} on {num_studies} seeds" if points else "tuning"
        _log.info("%s: %s, %d trials of %d steps.", self.workload, what, len(plan.trials), budget)
        if problems := display.describe_unfinished(runner.run(), runner.store):
            raise TrialsFailedError("\n".join(problems))
        curves: dict[str, list[Curve]] = {competitor.name: [] for competitor in plan.competitors}
        for path in plan.trials:
            curves[path.submission].append(_read_curve(runner.store.trial_folder(path), goal))
        return plan, curves


def _read_curve(folder: Path, goal: Goal) -> Curve:
    # A trial may diverge before its first evaluation.
    if not (folder / layout.EVALUATION_LOG).exists():
        return Curve(goal, np.zeros(0), np.zeros(0))
    log, _ = eval_log.read(folder / layout.EVALUATION_LOG, goal.metric)
    return Curve(goal, log.steps, log.values)


def _finalists(
    tuning: StudyPlan, curves: Mapping[str, Sequence[Curve]], budget: int
) -> dict[str, Point]:
    """Returns the best point of each of the best baselines, going by the value at the deadline."""
    best = []
    for competitor in tuning.competitors:
        levels = [curve.best_level_by(DEADLINE * budget) for curve in curves[competitor.name]]
        point = competitor.points_by_study[0][levels.index(max(levels))]
        best.append((max(levels), competitor.name, point))
    best.sort(key=lambda candidate: -candidate[0])
    return {name: point for _, name, point in best[:_FINALISTS]}
