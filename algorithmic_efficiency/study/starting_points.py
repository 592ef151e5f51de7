"""The hyperparameters that a submission has in a sweep, wherever the grid says nothing."""

import dataclasses
import functools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from algorithmic_efficiency.config import values
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.launch.slots import Slot
from algorithmic_efficiency.launch.tasks import RunTask
from algorithmic_efficiency.loading import finding
from algorithmic_efficiency.loading.submission import Submission
from algorithmic_efficiency.rules import search_space
from algorithmic_efficiency.study import preflight
from algorithmic_efficiency.study.plan import Competitor, StudyPlan
from algorithmic_efficiency.training.process import RunProcess


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What get_starting_point and get_values_to_tune return for a run of one length."""

    start: dict[str, Any]
    to_tune: dict[str, list[Any]]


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
    # By the number of steps, as text.
    recipes: dict[str, Recipe] = dataclasses.field(default_factory=dict)

    @property
    def tunes_itself(self) -> bool:
        """Whether it expects None for its hyperparameters."""
        return self.defaults is None and self.origin is None


def find(
    plan: StudyPlan,
    competitor: Competitor,
    points: Sequence[dict[str, Any]],
    lengths: Sequence[int],
    launcher: Launcher,
    slot: Slot,
) -> StartingPoint:
    """Imports the submission in another process, and asks about `points` and `lengths`."""
    inspect = functools.partial(_inspect, points, lengths)
    run = competitor.task(plan.shared)
    start = preflight.ask(run, competitor.name, inspect, StartingPoint, launcher, slot)
    if start.defaults is None and (space := finding.find_search_space(competitor.source, None)):
        return dataclasses.replace(start, point=space.first_points(1)[0], origin=str(space.origin))
    return start


def _inspect(
    points: Sequence[dict[str, Any]], lengths: Sequence[int], run: RunTask, answer: Path
) -> None:
    with RunProcess(run.config, os.environ) as process:
        functions = preflight.load_submission(run, process)
        recipes = {str(steps): _recipe(functions, steps) for steps in lengths}
        defaults = refusal = None
        if values_at := getattr(functions.init_optimizer_state, "values_at", None):
            defaults = values_at(search_space.as_hyperparameters({}))
            own = [
                recipe.start | change
                for recipe in recipes.values()
                for change in ({}, *({n: v} for n, vs in recipe.to_tune.items() for v in vs))
            ]
            try:
                for point in (*points, *own):
                    values_at(search_space.as_hyperparameters(point))
            except InputError as error:
                refusal = str(error)
    # A default that JSON lacks, such as a dtype, can equal no value of a grid.
    defaults = json.loads(json.dumps(defaults, default=repr), parse_constant=str)
    found = StartingPoint(defaults=defaults, refusal=refusal, recipes=recipes)
    json_files.write(answer, dataclasses.asdict(found))


def _recipe(functions: Submission, steps: int) -> Recipe:
    start, to_tune = (
        _as_values(function(steps) if function else {}, name)
        for name in ("get_starting_point", "get_values_to_tune")
        for function in [getattr(functions, name)]
    )
    for name, choices in to_tune.items():
        if not isinstance(choices, list):
            raise InputError(f"get_values_to_tune gives {name} {choices!r:.100}. Give it a list.")
    return Recipe(start, to_tune)


def _as_values(returned: Any, function: str) -> dict[str, Any]:
    if not isinstance(returned, Mapping):
        raise InputError(
            f"{function} returned {returned!r:.100}. Return a dict of hyperparameters."
        )
    return values.assignments(values.as_assignments(returned, function), function)
