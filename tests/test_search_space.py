"""Search spaces, in both formats and as people save them."""

import json
import math

import pytest

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.rules import halton, search_space

OFFICIAL_POINTS = [
    (0.2739744372653363, 0.28612427728381884),
    (0.9911667058309517, 0.8300193327833143),
    (0.23023079535282354, 0.36079632571974196),
]
RANGE = {"min": 1, "max": 3, "scaling": "linear"}


def read(tmp_path, content, count=3, encoding="utf-8"):
    path = tmp_path / "space.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
    return search_space.SearchSpace.read(path).first_points(count)


def test_the_quasirandom_points_are_the_official_ones():
    assert halton.coordinates(2, 3) == OFFICIAL_POINTS
    assert halton.coordinates(2, 50)[:3] == OFFICIAL_POINTS


def test_uniform_is_linear(tmp_path):
    assert read(tmp_path, {"a": RANGE | {"scaling": "uniform"}}) == read(tmp_path, {"a": RANGE})


def test_ranges_and_choices(tmp_path):
    space = {"rate": {"min": 1e-4, "max": 1e-2, "scaling": "log"}, "beta": RANGE}
    for point, (u, v) in zip(read(tmp_path, space), OFFICIAL_POINTS, strict=True):
        assert point == pytest.approx({"rate": 1e-4 * math.pow(100, u), "beta": 1 + 2 * v})
    space["beta"] = {"feasible_points": [True, "two", 3], **RANGE}
    assert [point["beta"] for point in read(tmp_path, space)] == [True, 3, "two"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_keeps_its_order_and_its_types(tmp_path, encoding):
    points = read(tmp_path, [{"a": 1, "b": "ADAM"}, {"b": False, "a": 1.0}], 5, encoding)
    values = [tuple(search_space.as_hyperparameters(point)) for point in points]
    assert repr(values) == "[(1, 'ADAM'), (1.0, False)]"
    assert not hasattr(search_space.as_hyperparameters(points[0]), "label_smoothing")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not valid JSON"),
        ('{"a": {"feasible_points": [1]},\n}', "line 2"),
        ("[]", "expected a list of points"),
        ("3", "expected a list of points"),
        ([3], "point 1 is 3"),
        ([{"a": 1}, {"b": 1}], "points 1 and 2 differ in 'a', 'b'"),
        ([{"a": RANGE}], "remove the outer"),
        ('[{"a": 1, "a": 2}]', "'a' appears twice"),
        ('[{"a": NaN}]', "NaN is not"),
        ([{"learning-rate": 1}], "'learning-rate' cannot name"),
        ({"lambda": RANGE}, "'lambda' cannot name"),
        ({"a": 0.1}, "'a' is 0.1"),
        ({"a": {"min": 1, "max": 2}}, "scaling"),
        ({"a": {**RANGE, "scaling": "Log"}}, "scaling of 'a' is 'Log'"),
        ({"a": {**RANGE, "scaling": "log", "min": 0}}, "min above 0"),
        ({"a": {**RANGE, "min": 5}}, "min 5 above max 3"),
        ({"a": {**RANGE, "min": "1"}}, "must be numbers"),
        ({"a": {"feasible_points": []}}, "one or more"),
        ({f"a{i}": RANGE for i in range(200)}, "over the limit of 167"),
        ("[" * 17 + "]" * 17, "nested deeper"),
        ("[" * 500_000, "nested deeper"),
        (" " * (2 << 20), "over the limit of 1 MiB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_malformed_space_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=r"space\.json") as caught:
        read(tmp_path, content)
    assert cause in str(caught.value)
