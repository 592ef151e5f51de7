"""The arithmetic from times to scores, and the bootstrap around it."""

import itertools
import math
import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from algorithmic_efficiency.scoring import bootstrap, profiles

INF = math.inf
# Three scored workloads, then held-out variants of the first two.
POOLS = arrays(float, (4, 5), elements=st.one_of(st.just(INF), st.integers(1, 12).map(float)))
BASES = [0, 1]
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def scores(times, bases=(), integral="grid"):
    return profiles.scores(profiles.ratios(np.array(times, dtype=float), bases), integral)


def test_the_held_out_rules_apply_in_order():
    times = [[100, INF], [150, 50], [200, 170], [450, 40], [INF, 10], [330, 160]]
    assert scores(times, [0]) == pytest.approx([0, 1, 0, 0, 0, 0.601010], abs=1e-6)


def test_the_edges_of_the_profile():
    assert scores([[10], [40], [40.001], [INF]]) == pytest.approx([1, 0.5 / 99, 0, 0])
    assert scores([[10, INF], [20, INF]], integral="exact") == pytest.approx([1 / 2, 1 / 3])
    assert list(scores([[0], [0], [1]])) == [1, 1, 0]


@quick
@given(POOLS)
def test_the_score_is_the_trapezoid_rule_and_close_to_the_exact_integral(times):
    ratios, taus = profiles.ratios(times, BASES), profiles.taus()
    grid = profiles.scores(ratios, "grid")
    assert grid == pytest.approx(np.trapezoid(profiles.profile(ratios, taus), taus) / 3, abs=1e-12)
    assert grid == pytest.approx(profiles.scores(ratios, "exact"), abs=1 / 198 + 1e-12)


@quick
@given(POOLS, st.integers(0, 4))
def test_losing_a_workload_never_raises_the_score(times, workload):
    without = times.copy()
    without[0, workload] = INF
    assert scores(without, BASES)[0] <= scores(times, BASES)[0]


@quick
@given(POOLS, POOLS)
def test_pools_scored_together_score_as_they_do_alone(first, second):
    together = scores([first, second], BASES)
    assert together.tolist() == [scores(first, BASES).tolist(), scores(second, BASES).tolist()]


@pytest.mark.parametrize(
    "time, baseline, budget, ratio",
    [(50, 100, 999, 0.5), (INF, 100, 999, 10), (100, INF, 999, 0.1), (INF, INF, None, 1)],
)
def test_a_miss_costs_the_budget_in_a_speedup(time, baseline, budget, ratio):
    assert profiles.time_ratio(time, baseline, budget) == ratio


def test_the_bootstrap_converges_to_the_enumeration_of_all_resamples():
    first, second = [10, 14, INF], [9, 12, 13, 30]
    medians = [
        [statistics.median(draw) for draw in itertools.product(costs, repeat=len(costs))]
        for costs in (first, second)
    ]
    exact = scores([[[a], [b]] for a, b in itertools.product(*medians)])
    drawn = bootstrap.resampled_scores([[first], [second]], [], "grid", draws=40_000, seed=1)
    assert drawn.mean(axis=0) == pytest.approx(exact.mean(axis=0), abs=0.01)
    assert bootstrap.summarize(drawn).beats == pytest.approx(
        bootstrap.summarize(exact).beats, abs=0.01
    )


@pytest.mark.parametrize("workloads", [1, 8])
@pytest.mark.parametrize("studies, least", [(2, 0.6), (3, 0.92), (5, 0.92), (15, 0.92)])
def test_coverage_on_simulated_studies(studies, least, workloads):
    """Four submissions, with the noise of the competition's noisier cells."""
    rng = np.random.default_rng(studies)
    covered = []
    for seed in range(250):
        medians = 100 * rng.uniform(1, 2.5, size=(4, workloads))
        times = medians[..., None] * rng.lognormal(sigma=0.1, size=(4, workloads, studies))
        drawn = bootstrap.resampled_scores(times.tolist(), [], "grid", draws=500, seed=seed)
        interval, truth = bootstrap.summarize(drawn), scores(medians)
        covered += list((interval.low <= truth) & (truth <= interval.high))
    print(f"\n{studies} studies, {workloads} workloads: coverage {np.mean(covered):.1%}")
    assert least <= np.mean(covered) <= 0.99
