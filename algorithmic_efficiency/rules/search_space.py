"""Search spaces: from a JSON file, in either of AlgoPerf's formats, to each trial's point."""

import collections
import contextlib
import json
import keyword
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.rules import halton, seeds

MAX_MIB = 1
MAX_DEPTH = 16

Point = dict[str, Any]

_FORMS = '{"min": 0.1, "max": 1, "scaling": "log"} or {"feasible_points": [1, 2]}'
_log = logging.getLogger(__name__)


class SearchSpace:
    """A list of hyperparameter points, or a range for each hyperparameter.

    Args:
        content: What a search-space file holds. A mistake in it raises InputError.
        origin: Where it came from, for messages.
    """

    def __init__(self, content: Any, origin: object) -> None:
        self._content, self.origin = content, origin
        with self._reporting_mistakes():
            _check_values(content)
            points_of(content, 1)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(json_files.read(path, object, limit_mib=MAX_MIB), path)

    @classmethod
    def of_defaults(cls) -> Self:
        """Returns the space whose one point leaves every hyperparameter at its default."""
        return cls([{}], "none, so one trial at the defaults")

    def is_from(self, given: Any) -> bool:
        """Returns whether this is the space that a path, a list or a dict stands for."""
        if isinstance(given, str):
            return (
                isinstance(self.origin, Path)
                and self.origin.resolve() == Path(given).expanduser().resolve()
            )
        return bool(given == self._content)

    def first_points(self, count: int) -> list[Point]:
        """Returns the points of trials 1 to `count`, or fewer if the space is a shorter list."""
        if self._content == [{}]:
            return [{}]
        with self._reporting_mistakes():
            return points_of(self._content, count)

    def warn_about_unused_or_repeated(self, used: Sequence[Point], per_study: int) -> None:
        """Warns if the `used` points leave some of a list out, or a study would repeat a point."""
        if isinstance(self._content, list) and len(self._content) > per_study:
            _log.warning(
                "%s lists %d points, but only %d will run. To run them all, pass "
                "--num_tuning_trials=%d.",
                *(self.origin, len(self._content), per_study, len(self._content)),
            )
        texts = [json.dumps(point, sort_keys=True) for point in used]
        studies = (texts[start : start + per_study] for start in range(0, len(texts), per_study))
        if isinstance(self._content, dict) and any(len({*own}) < len(own) for own in studies):
            _log.warning(
                "%s gives the same point to more than one trial, since its values are drawn from "
                "few choices. To run each point once, write the file as a list of points.",
                self.origin,
            )

    def points_by_study(self, count: int, studies: int, block: int, seed: int) -> list[list[Point]]:
        """Returns `count` points for each study. Asking for more studies changes no earlier one.

        If the space lists `count` points or fewer, every study runs them all. If it lists more,
        each study runs a random sample. If it has ranges, each `block` of studies takes the next
        quasirandom points, and they are shuffled among those studies.
        """

        def shuffled(points: list[Point], turn: int) -> list[Point]:
            order = seeds.permutation(seeds.derive_seed(seed), turn, len(points))
            return [points[index] for index in order]

        if isinstance(self._content, list):
            points = self.first_points(max(count, len(self._content)))
            if len(points) <= count:
                return [points] * studies
            return [shuffled(points, study)[:count] for study in range(studies)]
        size, blocks = count * block, math.ceil(studies / block)
        points = self.first_points(size * blocks)
        mixed = [p for turn in range(blocks) for p in shuffled(points[turn * size :][:size], turn)]
        return [mixed[study * count :][:count] for study in range(studies)]

    @contextlib.contextmanager
    def _reporting_mistakes(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, OverflowError) as error:
            raise InputError(f"Search space {self.origin}: {error}.") from None


def points_of(space: Any, count: int) -> list[Point]:
    """Returns the first `count` points of a parsed file, and raises ValueError for a mistake."""
    if isinstance(space, list) and space:
        return _listed_points(space, count)
    if isinstance(space, dict) and space:
        return _drawn_points(space, count)
    raise ValueError(
        'expected a list of points, as in [{"learning_rate": 0.001}], or an object that '
        f"gives each name as {_FORMS}"
    )


def as_hyperparameters(point: Point | None, *, self_tuning: bool = False) -> spec.Hyperparameters:
    """Returns what submissions get: a named tuple with exactly the point's names, or None.

    Args:
        point: The values by name.
        self_tuning: Whether they are from --hparams under self-tuning. See `changes_self_tuning`.
    """
    if point is None:
        return None
    values: Any = collections.namedtuple("Hyperparameters", point)(**point)
    type(values)._changes_self_tuning = self_tuning
    return values


def changes_self_tuning(hyperparameters: spec.Hyperparameters) -> bool:
    """Returns whether all that these values omit should stay as it is under self-tuning."""
    return getattr(hyperparameters, "_changes_self_tuning", False)


def _check_values(value: Any, depth: int = 0) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{json.dumps(value)} is not a JSON number. Write a finite one")
    if isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
        for member in value.values() if isinstance(value, dict) else value:
            _check_values(member, depth + 1)


def _check_names(names: Mapping[str, Any]) -> None:
    if len(names) > halton.MAX_DIMENSIONS:
        raise ValueError(f"it has {len(names)} names, over the limit of {halton.MAX_DIMENSIONS}")
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise ValueError(
                f"{name!r} cannot name a hyperparameter. Use letters, digits and underscores, "
                "start with a letter, and avoid Python's keywords"
            )


def _listed_points(points: list[Any], count: int) -> list[Point]:
    for number, point in enumerate(points, 1):
        if not isinstance(point, dict):
            raise ValueError(f"point {number} is {point!r:.60}, not an object of names and values")
        if odd := sorted(point.keys() ^ points[0].keys()):
            raise ValueError(
                f"points 1 and {number} differ in {', '.join(map(repr, odd))}. "
                "Give every point the same names"
            )
        for name, value in point.items():
            if isinstance(value, dict) and value.keys() & {"min", "max", "feasible_points"}:
                raise ValueError(
                    f"{name!r} of point {number} is a range, but a list holds fixed values. "
                    "To search, remove the outer [ ] and give every name as a range"
                )
    _check_names(points[0])
    if count > len(points):
        _log.warning(
            "The search space lists only %d points, so %d trials cannot run.",
            len(points),
            count - len(points),
        )
    return [{name: point[name] for name in points[0]} for point in points[:count]]


def _drawn_points(space: dict[str, Any], count: int) -> list[Point]:
    _check_names(space)
    return [
        {name: _value(name, rule, u) for (name, rule), u in zip(space.items(), point, strict=True)}
        for point in halton.coordinates(len(space), count)
    ]


def _value(name: str, rule: Any, u: float) -> Any:
    """Returns the value that lies at the fraction `u`, from 0 to below 1, of the range."""
    if isinstance(rule, dict) and "feasible_points" in rule:
        choices = rule["feasible_points"]
        if not isinstance(choices, list) or not choices:
            raise ValueError(f"feasible_points of {name!r} must be a list of one or more values")
        return choices[int(u * len(choices))]
    if not isinstance(rule, dict) or not rule.keys() >= {"min", "max", "scaling"}:
        raise ValueError(f"{name!r} is {json.dumps(rule):.80}. Write it as {_FORMS}")
    low, high, scaling = rule["min"], rule["max"], rule["scaling"]
    if not all(type(end) in (int, float) and math.isfinite(end) for end in (low, high)):
        raise ValueError(f"min and max of {name!r} must be numbers, not {low!r} and {high!r}")
    if low > high:
        raise ValueError(f"{name!r} has min {low} above max {high}. Swap them")
    if scaling in ("linear", "uniform"):
        return low + u * (high - low)
    # The official harness takes any other word for linear, which hides a misspelt "log".
    if scaling != "log":
        raise ValueError(f'scaling of {name!r} is {scaling!r}. Choose "log" or "linear"')
    if low <= 0:
        raise ValueError(f"{name!r} has log scaling, which needs min above 0, not {low}")
    return low * math.exp(u * math.log(high / low))
