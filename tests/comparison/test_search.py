"""The search, on made-up losses."""

import math

import numpy as np
import pytest

from algorithmic_efficiency.study.comparison import search
from algorithmic_efficiency.study.comparison.search import Candidate

STEPS = 400
ADAMW = {"weight_decay": 0.01, "one_minus_beta1": 0.1, "beta2": 0.999, "warmup_factor": 0.1}


def tune(loss, start, named=(), winner=None, steps=STEPS):
    """Returns the winner's values, and all the trials."""
    tuning, tried, losses = search.search(steps, start, dict(named), winner), [], None
    while True:
        try:
            candidates = tuning.send(losses)
        except StopIteration as stop:
            return start | stop.value, tried
        tried += candidates
        losses = [loss(start | candidate.changes) for candidate in candidates]


def bowl(best_rate):
    def loss(point):
        rate = point["learning_rate"]
        return math.inf if rate > 6 * best_rate else math.log(rate / best_rate) ** 2

    return loss


@pytest.mark.parametrize("best_rate", [3e-5, 0.007, 0.4])
def test_the_winner_does_not_depend_on_the_default_rate(best_rate):
    winners = [
        tune(bowl(best_rate), ADAMW | {"learning_rate": best_rate * factor})[0]
        for factor in (0.01, 0.1, 1, 10, 100)
    ]
    assert all(winner == winners[0] for winner in winners)
    assert 1 / 1.42 < winners[0]["learning_rate"] / best_rate < 1.42


@pytest.mark.parametrize("seed", range(40))
def test_no_search_exceeds_the_budget_or_repeats_a_trial_and_the_best_trial_wins(seed):
    random, seen = np.random.RandomState(seed), {}

    def loss(point):
        return seen.setdefault(repr(point), math.inf if random.rand() < 0.2 else random.rand())

    start = {name: value for name, value in ADAMW.items() if random.rand() < 0.7}
    start["learning_rate"] = 10 ** random.uniform(-5, 0)
    named = {"kind": ["a", "b", "c"]} if seed % 2 else {}
    earlier = Candidate(200, {"learning_rate": 0.01562}) if seed % 3 == 0 else None
    winner, tried = tune(loss, start, named, earlier)
    full = [repr(start | trial.changes) for trial in tried if trial.steps == STEPS]
    assert (
        len(full) == len(set(full)) <= (search.BUDGET_FROM_A_WINNER if earlier else search.BUDGET)
    )
    assert len(tried) - len(full) <= (0 if earlier else search.MAX_PILOTS)
    assert seen.get(repr(winner), math.inf) == min(seen[point] for point in full)


@pytest.mark.parametrize(
    ("name", "start", "best"),
    [
        ("weight_decay", 0.0, 2 / (0.01562 * STEPS)),
        ("weight_decay", 1.0, 2 / (0.01562 * STEPS)),
        ("one_minus_beta1", 0.1, 0.4),
        ("beta1", 0.9, 0.95),
        ("momentum", 0, 0.9),
        ("warmup_factor", 0.1, 0.3),
        ("beta2", 0.999, 1 - 6 / STEPS),
        ("one_minus_beta2", 0.05, 0.0125),
    ],
)
def test_standard_hyperparameters_are_tuned_under_each_of_their_names(name, start, best):
    def loss(point):
        return bowl(0.01562)(point) + abs(point[name] - best)

    winner, _ = tune(loss, {"learning_rate": 0.01, name: start})
    assert winner[name] == pytest.approx(best, rel=1e-3)


def test_named_values_come_out_of_the_same_budget():
    def loss(point):
        return bowl(0.01)(point) + (point["rank"] != 8)

    winner, tried = tune(loss, ADAMW | {"learning_rate": 0.01, "rank": 2}, {"rank": [3, 4, 8]})
    assert winner["rank"] == 8
    assert sum(trial.steps == STEPS for trial in tried) == search.BUDGET


def test_the_rate_is_not_moved_towards_a_cliff():
    def loss(point):
        return 5 if point["learning_rate"] > 0.025 else 1 - point["learning_rate"]

    assert tune(loss, {"learning_rate": 0.01})[0] == {"learning_rate": 0.01562}
