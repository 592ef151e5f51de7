"""Finding a workload's goal, by one procedure that no single algorithm decides.

1. Each baseline is tuned, for the whole budget and with no target.
2. The best points of the two best baselines are run again, on new seeds.
3. The target is the best value that all these runs have reached by two thirds of the budget, or
   by an earlier deadline if the seed would decide too much of the time to that value.
4. If they typically reach it in its first third, the budget shrinks and steps 2 and 3 are repeated.
"""

import dataclasses
import decimal
import json
import logging
import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.results import eval_log, layout
from algorithmic_efficiency.rules import search_space, seeds, targets_file
from algorithmic_efficiency.study import design, driver
from algorithmic_efficiency.study.books import Books, Standing

EVALUATIONS = 40
_FINALISTS = 2
_DEADLINE, _EARLIEST_DEADLINE, _TOO_EARLY = 2 / 3, 1 / 4, 1 / 3
# Of one finalist's steps to the target: their standard deviation over their mean.
_MAX_SPREAD = 0.15
_DIGITS = 4
_NEVER = 1e30

_log = logging.getLogger(__name__)


class Curve(NamedTuple):
    steps: np.ndarray
    # The best validation value so far, negated if lower is better. -inf before there is one.
    best: np.ndarray

    def by(self, step: float) -> float:
        return float(self.best[self.steps <= step].max(initial=-math.inf))

    def steps_to(self, level: float) -> float:
        return float(self.steps[self.best >= level].min(initial=math.inf))


class Unfinished(Exception):
    def __init__(self, standings: Mapping[str, Standing], books: Books) -> None:
        self.standings, self.books = standings, books


def round_budget(steps: float) -> int:
    """Up to a whole number of evaluation periods."""
    return EVALUATIONS * math.ceil(steps / EVALUATIONS)


def shorter_budget(typical_steps: float) -> int:
    period = math.ceil(2 * typical_steps / EVALUATIONS)
    # A public entry crashes where its 2% of warm-up is a whole number of quarter periods.
    while period > 4 and math.ceil(0.02 * (period * EVALUATIONS)) % math.ceil(period / 4) == 0:
        period += 1
    return period * EVALUATIONS


def choose_level(finalists: Collection[Sequence[Curve]], budget: int) -> float | None:
    """None if the runs do not all improve on an untrained model.

    Where curves have flattened, noise decides when they cross a value. So the deadline moves
    forward until the seeds agree. If they never do, it stays.
    """
    reruns = [curve for curves in finalists for curve in curves]
    untrained = max(curve.by(1) for curve in reruns)
    latest, earliest = (int(share * EVALUATIONS) for share in (_DEADLINE, _EARLIEST_DEADLINE))
    deadlines = (n * budget / EVALUATIONS for n in range(latest, earliest - 1, -1))
    levels = [level for step in deadlines if (level := reached_by(reruns, step)) > untrained]

    def seeds_agree(level: float) -> bool:
        steps = ([curve.steps_to(level) for curve in curves] for curves in finalists)
        return all(statistics.stdev(own) <= _MAX_SPREAD * statistics.mean(own) for own in steps)

    return next(filter(seeds_agree, levels), levels[0]) if levels else None


def reached_by(curves: Sequence[Curve], step: float) -> float:
    """Rounded to the easier side, and never equal to a value, since a run stops only beyond it."""
    level = min(curve.by(step) for curve in curves)
    if not math.isfinite(level):
        return level
    context = decimal.Context(prec=_DIGITS, rounding=decimal.ROUND_FLOOR)
    rounded = context.create_decimal(repr(level))
    return float(rounded if float(rounded) < level else context.next_minus(rounded))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Calibration:
    template: RunConfig
    resources: driver.Resources
    workload: str
    baselines: Sequence[str]
    seeds: int
    steps: int | None

    def run(self) -> dict[str, Any]:
        """Returns the workload's entry for the targets file."""
        (usual,) = design.make(self.template, self.baselines, [self.workload], 1).workloads.values()
        name, goal = usual.spec.name, usual.goal
        budget = round_budget(self.steps or goal.step_hint)
        tuned, curves = self._stage(name, goal, f"tuning_{budget}", budget, None)
        finalists = _finalists(tuned, curves, budget)
        # Only once: where the seeds differ widely, the typical run is early in any budget.
        for may_shorten in (True, False):
            stage, curves = self._stage(name, goal, f"seeds_{budget}", budget, finalists)
            reruns = [curve for of_entry in curves.values() for curve in of_entry]
            if (found := choose_level(curves.values(), budget)) is None:
                raise InputError(
                    f"The baselines do not reliably improve on an untrained model of {name} within "
                    f"{budget} steps. Raise --steps or --num_tuning_trials, or check the data."
                )
            level = found
            typical = statistics.median(curve.steps_to(level) for curve in reruns)
            if typical >= _TOO_EARLY * budget or shorter_budget(typical) >= budget:
                break
            if may_shorten:
                _log.info("The target falls after %d of %d steps. Shortening.", typical, budget)
                budget = shorter_budget(typical)
        else:
            _log.warning("The target of %s still falls early in its budget.", name)
        facts = Books(stage.folder).read()["workloads"][name]
        return {
            "metric": goal.metric,
            "better": "higher" if goal.higher_is_better else "lower",
            "validation_target": level if goal.higher_is_better else -level,
            "budget_steps": budget,
            "step_hint": budget,
            "eval_period_steps": budget // EVALUATIONS,
            "calibration": {
                "framework": self.template.framework,
                "data_hash": facts["the data's content hash"],
                "workload_options": facts["--workload_options"],
                "batch_size": self.template.batch_size,
                "baselines": [entry.name for entry in tuned.entries],
                "num_tuning_trials": self.template.num_tuning_trials,
                "rng_seed": self.template.rng_seed,
                "finalists": {
                    entry: {
                        "hyperparameters": point,
                        "steps_to_target": [int(curve.steps_to(level)) for curve in curves[entry]],
                    }
                    for entry, point in finalists.items()
                },
            },
        }

    def _stage(
        self,
        name: str,
        goal: rules.Goal,
        title: str,
        budget: int,
        points: Mapping[str, search_space.Point] | None,
    ) -> tuple[design.Design, dict[str, list[Curve]]]:
        """A study with no target: of the search spaces, or of `points` on each seed."""
        sign = 1 if goal.higher_is_better else -1
        folder = Path(self.template.experiment_dir).expanduser() / name / title
        open_ended = {
            "metric": goal.metric,
            "better": "higher" if goal.higher_is_better else "lower",
            "validation_target": sign * _NEVER,
            **dict.fromkeys(("budget_steps", "step_hint"), budget),
            "eval_period_steps": budget // EVALUATIONS,
        }
        file = folder / design.BOOKS / "targets.json"
        add_to_file(file, name, open_ended)
        template = dataclasses.replace(
            self.template,
            experiment_dir=str(folder),
            workload_targets=str(file),
            eval_splits=("validation",),
            # A point that was lucky on the tuning seed must not meet it again.
            rng_seed=seeds.derive_seed(self.template.rng_seed or 0, points is not None),
        )
        stage = design.make(template, self.baselines, [self.workload], self.seeds if points else 1)
        if points:
            entries = [
                design.Entry(e.name, e.path, [[points[e.name]]] * self.seeds, repr(points[e.name]))
                for e in stage.entries
                if e.name in points
            ]
            stage = dataclasses.replace(stage, entries=entries)
        # The points that are rerun have already run.
        resources = dataclasses.replace(
            self.resources, smoke_test=self.resources.smoke_test and not points
        )
        runner = driver.Driver(stage, resources)
        what = f"{', '.join(points)} on {self.seeds} seeds" if points else "tuning"
        _log.info("%s: %s, %d trials of %d steps.", name, what, len(stage.jobs()), budget)
        standings = runner.run()
        if any(standing.state != "done" for standing in standings.values()):
            raise Unfinished(standings, runner.books)
        curves: dict[str, list[Curve]] = {entry.name: [] for entry in stage.entries}
        for job in stage.jobs():
            curves[job.entry.name].append(_curve(stage.folder / job.key, goal.metric, sign))
        return stage, curves


def _curve(folder: Path, metric: str, sign: int) -> Curve:
    # A trial may diverge before its first evaluation.
    if not (folder / layout.EVALUATION_LOG).exists():
        return Curve(np.zeros(0), np.zeros(0))
    log, _ = eval_log.read(folder / layout.EVALUATION_LOG, metric)
    return Curve(log.steps, np.maximum.accumulate(np.fmax(sign * log.values, -np.inf)))


def _finalists(
    tuned: design.Design, curves: Mapping[str, Sequence[Curve]], budget: int
) -> dict[str, search_space.Point]:
    best = []
    for entry in tuned.entries:
        values = [curve.by(_DEADLINE * budget) for curve in curves[entry.name]]
        best.append((max(values), entry.name, entry.deals[0][values.index(max(values))]))
    best.sort(key=lambda candidate: -candidate[0])
    return {name: point for _, name, point in best[:_FINALISTS]}


def read_file(path: Path) -> dict[str, Any]:
    """The content of a targets file that is to be added to."""
    return targets_file.content_to_extend(path, rules.default_goal)


def add_to_file(path: Path, name: str, entry: Mapping[str, Any]) -> None:
    """Other workloads' goals stay."""
    content = read_file(path)
    content["workloads"][name] = json.loads(json.dumps(entry))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        json_files.write(path, content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
