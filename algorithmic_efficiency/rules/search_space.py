"""Search spaces: from a JSON file, in either of AlgoPerf's formats, to each trial's point."""

import collections
import contextlib
import json
import keyword
import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.rules import halton, seeds

MAX_BYTES = 1 << 20
MAX_DEPTH = 16

Point = dict[str, Any]

_FORMS = '{"min": 0.1, "max": 1, "scaling": "log"} or {"feasible_points": [1, 2]}'
_log = logging.getLogger(__name__)


def read_points(path: Path, count: int) -> list[Point]:
    """The points of the first `count` trials; fewer if the file is a shorter list."""
    with _faults_of(path):
        return points_of(_read(path), count)


def deal(path: Path, count: int, studies: int, block: int, seed: int) -> list[list[Point]]:
    """The `count` points of each study. Asking for more studies changes none of the earlier ones.

    Every `block` studies share out, at random, the next quasirandom points. A list of up to `count`
    points goes whole to every study, and of a longer one each draws its own sample.
    """

    def shuffled(points: list[Point], turn: int) -> list[Point]:
        return [points[i] for i in seeds.permutation(seeds.derive_seed(seed), turn, len(points))]

    with _faults_of(path):
        space = _read(path)
        if isinstance(space, list):
            points = points_of(space, max(count, len(space)))
            if len(points) <= count:
                return [points] * studies
            return [shuffled(points, study)[:count] for study in range(studies)]
        size, blocks = count * block, math.ceil(studies / block)
        points = points_of(space, size * blocks)
    pack = [p for turn in range(blocks) for p in shuffled(points[turn * size :][:size], turn)]
    return [pack[study * count :][:count] for study in range(studies)]


@contextlib.contextmanager
def _faults_of(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read the search space {path}: {error.strerror}.") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"Search space {path}: {error}.") from None


def points_of(space: Any, count: int) -> list[Point]:
    """The same for a file's parsed content. A fault in it is a ValueError."""
    if isinstance(space, list) and space:
        return _listed_points(space, count)
    if isinstance(space, dict) and space:
        return _drawn_points(space, count)
    raise ValueError(
        'expected a list of points, as in [{"learning_rate": 0.001}], or an object that '
        f"gives each name as {_FORMS}"
    )


def as_hyperparameters(point: Point | None) -> spec.Hyperparameters:
    """What submissions get: a named tuple with exactly the point's names, or None."""
    if point is None:
        return None
    return collections.namedtuple("Hyperparameters", point)(**point)


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"the file is over the limit of {MAX_BYTES >> 20} MiB")
    too_deep = ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    try:
        # Given bytes, json recognises UTF-16 and byte-order marks.
        space = json.loads(content, object_pairs_hook=_unique, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}). "
            "JSON needs double quotes, and allows no comments or trailing commas"
        ) from None
    except UnicodeDecodeError:
        raise ValueError("the file is not Unicode text. Save it as UTF-8") from None
    except RecursionError:
        raise too_deep from None
    level = [space]
    for _ in range(MAX_DEPTH):
        containers = [v.values() if isinstance(v, dict) else v for v in level]
        level = [v for c in containers if _is_collection(c) for v in c]
    if any(map(_is_collection, level)):
        raise too_deep
    return space


def _is_collection(value: Any) -> bool:
    return not isinstance(value, str | int | float | None)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        name = collections.Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"{name!r} appears twice in one object. Keep one")
    return result


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number. Write a finite one")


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
        _log.warning("The search space lists only %d of the %d trials asked.", len(points), count)
    return [{name: point[name] for name in points[0]} for point in points[:count]]


def _drawn_points(space: dict[str, Any], count: int) -> list[Point]:
    _check_names(space)
    return [
        {name: _value(name, rule, u) for (name, rule), u in zip(space.items(), point, strict=True)}
        for point in halton.coordinates(len(space), count)
    ]


def _value(name: str, rule: Any, u: float) -> Any:
    """The value at coordinate `u` in [0, 1)."""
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
    if scaling == "linear":
        return low + u * (high - low)
    # The official harness takes any other word for linear, which hides a misspelt "log".
    if scaling != "log":
        raise ValueError(f'scaling of {name!r} is {scaling!r}. Choose "log" or "linear"')
    if low <= 0:
        raise ValueError(f"{name!r} has log scaling, which needs min above 0, not {low}")
    return low * math.exp(u * math.log(high / low))
