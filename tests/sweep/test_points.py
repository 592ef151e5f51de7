"""Best points, intervals and figures, from made-up results."""

import math

import numpy as np
import pytest
from scipy import stats

from algorithmic_efficiency.scoring import drawing, intervals
from algorithmic_efficiency.scoring.sweep import grid_figures, wording
from algorithmic_efficiency.scoring.sweep.points import Point, WorkloadGrid

INF, NAN = math.inf, math.nan


def point(finals, submission="a", conditions=(), **hparams):
    named = {"submission": submission, "conditions": dict(conditions), "hparams": hparams}
    return Point(**named, folders=[], finals=np.array(finals, float))


def grid_of(*points, sign=-1):
    return WorkloadGrid(workload="w", metric="validation/x", sign=sign, untrained=9, points=points)


def test_a_difference_has_the_interval_of_a_paired_t_test():
    first, second = np.random.RandomState(0).normal(size=(2, 4))
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert point(first).minus(point(second))[1:] == pytest.approx(tuple(expected))
    assert not intervals.of_mean(np.array([1.0])).has_interval


@pytest.mark.parametrize(("sign", "verdict"), [(-1, "better"), (1, "worse")])
def test_pairing_shows_a_difference_that_is_smaller_than_the_spread_of_the_seeds(sign, verdict):
    finals = {"a": [1, 2, 3], "b": [0.9, 1.89, 2.91], "c": [2.9, 1.89, 0.91]}
    grid = grid_of(*(point(values, name) for name, values in finals.items()), sign=sign)
    rows = wording.best_table(grid)[1]
    assert [row[-1] for row in rows] == ["", verdict, "no measurable difference"]
    assert rows[1][-2] == "-0.100 +- 0.025"


@pytest.mark.parametrize(
    ("finals", "best", "edges"),
    [
        ({1: [3, 3], 2: [1, 1], 4: [2, 2]}, 2, []),
        ({1: [1, 1], 2: [2, 2], 4: [3, 3]}, 1, [("rate", "lowest")]),
        ({0: [1, 1], 2: [2, 2], 4: [3, 3]}, 0, []),
        ({1: [3, 3], 2: [2, 2], 4: [1, 1]}, 4, [("rate", "highest")]),
        # One good seed does not make up for another that has diverged or is missing.
        ({1: [3, 3], 2: [2, 2], 4: [0, INF]}, 2, []),
        ({1: [3, 3], 2: [2, 2], 4: [0, NAN]}, 2, []),
        ({1: [INF, 3], 2: [INF, INF]}, None, []),
    ],
)
def test_the_best_point_and_its_edges(finals, best, edges):
    grid = grid_of(*(point(values, rate=rate) for rate, values in finals.items()))
    (found,) = grid.bests
    assert (found.point and found.point.hparams["rate"], found.edges) == (best, edges)
    assert sum("widen" in sentence for sentence in wording.warnings(grid)) == len(edges)


def test_figures_show_the_best_over_hyperparameters_but_never_over_conditions():
    def loss(width, rate, decay):
        return math.log2(rate * width / 8) ** 2 + (decay != "b") + 1 / width

    grid = grid_of(
        *(
            point(loss(w, r, d) + np.array([0, 0.1]), conditions={"width": w}, learning_rate=r, d=d)
            for w in (2, 4)
            for r in (1, 2, 4)
            for d in ("a", "b", None, [1, 2])
        )
    )
    with drawing.styled():
        drawn = grid_figures.draw(grid, {"a": {"color": "k"}})
        charts = {chart.name: chart.data.to_dict("records") for chart in drawn}
    shown = {(r["width"], r["learning_rate"]): r["min"] for r in charts["final_by_learning_rate"]}
    assert shown == {(w, r): loss(w, r, "b") for w in (2, 4) for r in (1, 2, 4)}
    best = charts["best_learning_rate_by_width"]
    assert [(r["width"], r["learning_rate"], r["is_on_edge"]) for r in best] == [
        (2, 4, True),
        (4, 2, False),
    ]
    assert len(charts["heat_map_learning_rate_and_d"]) == len(grid.points)


def test_a_rate_that_explodes_is_not_shown_as_close_to_the_best():
    finals = {1: [3, 3], 2: [0.9, 1.3], 4: [1, 1], 8: [0.5, 1e5]}
    points = [
        point(own, conditions={"width": width}, learning_rate=rate)
        for width in (1, 2)
        for rate, own in finals.items()
    ]
    with drawing.styled():
        charts = {c.name: c for c in grid_figures.draw(grid_of(*points), {"a": {"color": "k"}})}
    row = charts["best_learning_rate_by_width"].data.iloc[0]
    assert (row.lowest_tied, row.learning_rate, row.highest_tied) == (2, 4, 4)
    keys = charts["final_by_learning_rate"].figure.legends[0].get_texts()
    assert "off the chart" in [key.get_text() for key in keys]


def test_an_axis_without_effect_is_named():
    grid = grid_of(*(point([r, r + 1], rate=r, dropout=d) for r in (1, 2) for d in (0.1, 0.5)))
    idle, edge = wording.warnings(grid)
    assert idle.startswith("dropout has no effect") and "best rate" in edge
