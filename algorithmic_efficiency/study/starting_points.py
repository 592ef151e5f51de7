"""The hyperparameters that a submission has in a sweep, wherever the grid says nothing."""

import dataclasses
import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.launch.slots import Slot
from algorithmic_efficiency.launch.tasks import RunTask
from algorithmic_efficiency.loading import finding
from algorithmic_efficiency.rules import search_space
from algorithmic_efficiency.study import preflight
from algorithmic_efficiency.study.plan import Competitor, StudyPlan
from algorithmic_efficiency.training.process import RunProcess


@dataclasses.dataclass(frozen=True, kw_only=True)
class StartingPoint:
    # Every hyperparameter with its default. None for a submission that does not list them, as one
    # that was written for the official harness does not.
    defaults: dict[str, Any] | None
    # For such a submission, the first point of its search space, and where that is from.
    point: dict[str, Any] = dataclasses.field(default_factory=dict)
    origin: str | None = None
    # The submission's reason for refusing the first of the points that it refuses.
    refusal: str | None = None

    @property
    def tunes_itself(self) -> bool:
        """Whether it expects None for its hyperparameters."""
        return self.defaults is None and self.origin is None


def find(
    plan: StudyPlan,
    competitor: Competitor,
    points: Sequence[dict[str, Any]],
    launcher: Launcher,
    slot: Slot,
) -> StartingPoint:
    """Imports the submission in another process, and has it look at the `points`."""
    inspect = functools.partial(_inspect, points)
    run = competitor.task(plan.shared)
    start = preflight.ask(run, competitor.name, inspect, StartingPoint, launcher, slot)
    if start.defaults is None and (space := finding.find_search_space(competitor.source, None)):
        return StartingPoint(
            defaults=None, point=space.first_points(1)[0], origin=str(space.origin)
        )
    return start


def _inspect(points: Sequence[dict[str, Any]], run: RunTask, answer: Path) -> None:
    with RunProcess(run.config, os.environ) as process:
        functions = preflight.load_submission(run, process)
        defaults = refusal = None
        if values_at := getattr(functions.init_optimizer_state, "values_at", None):
            defaults = values_at(search_space.as_hyperparameters({}))
            try:
                for point in points:
                    values_at(search_space.as_hyperparameters(point))
            except InputError as error:
                refusal = str(error)
    # A default that JSON lacks, such as a dtype, can equal no value of a grid.
    defaults = json.loads(json.dumps(defaults, default=repr), parse_constant=str)
    json_files.write(answer, vars(StartingPoint(defaults=defaults, refusal=refusal)))
