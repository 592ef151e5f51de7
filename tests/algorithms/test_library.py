"""One table for all bundled algorithms: they agree, match a yardstick, resume exactly and train."""

from typing import NamedTuple

import numpy as np
import pytest

from tests.algorithms import yardsticks
from tests.algorithms.driver import (
    ALGORITHMS,
    FRAMEWORKS,
    assert_close,
    linear_run,
    losses_on_digits,
    random_problem,
    self_tuning,
    through_checkpoint,
)

every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)

STEPS, STEP_HINT, SAVED_AT, ATOL = 20, 18, 8, 5e-6
INIT, GRADS = random_problem({"matrix": (5, 4), "vector": (3,)}, STEPS)
# As a bias starts.
INIT["vector"] *= 0


class Case(NamedTuple):
    point: dict
    # A function of yardsticks.py.
    yardstick: object


# Rates and decays are large, so that every term shows at the tolerance.
BASE = {"learning_rate": 0.02, "one_minus_beta1": 0.2, "weight_decay": 0.3, "warmup_factor": 0.2}
ADAM = BASE | {"beta2": 0.9}
SGD = BASE | {"decay_steps_factor": 0.6, "end_factor": 0.1}
RAMPS = {"beta3": 0.98, "alpha": 3, "alpha_warmup_steps": 9, "beta3_warmup_steps": 13}
BASES = {"precondition_frequency": 3, "max_preconditioner_dim": 4}
MUON = {"muon_lr_multiplier": 2, "muon_nesterov": True, "muon_beta": 0.9, "muon_weight_decay": 0.1}
CASES = {
    "adafactor": Case(BASE, yardsticks.adafactor),
    "adamw": Case(ADAM, yardsticks.adamw),
    "ademamix": Case(ADAM | RAMPS, yardsticks.ademamix),
    "heavy_ball": Case(SGD, yardsticks.heavy_ball),
    "lamb": Case(ADAM, yardsticks.lamb),
    "lion": Case(ADAM, yardsticks.lion),
    "muon": Case(ADAM | MUON, yardsticks.muon),
    "nadamw": Case(ADAM, yardsticks.nadamw),
    "nesterov": Case(SGD, yardsticks.nesterov),
    # The gradient is the same everywhere on this problem. test_sam.py has a curved one.
    "sam": Case(ADAM, yardsticks.adamw),
    "schedule_free": Case(ADAM, yardsticks.schedule_free),
    "shampoo": Case(BASE | BASES | {"epsilon": 1e-2, "one_minus_beta2": 0.1}, yardsticks.shampoo),
    "soap": Case(ADAM | BASES, yardsticks.soap),
}


def mirrored(tensors):
    """To Muon a matrix has its inputs first in JAX, and its outputs first in PyTorch."""
    return {
        name: np.ascontiguousarray(w.mT) if name == "matrix" else w for name, w in tensors.items()
    }


@every_algorithm
def test_follows_one_trajectory_in_both_frameworks_and_across_a_checkpoint(algorithm, tmp_path):
    point, yardstick = CASES[algorithm]
    trajectories = []
    for framework in FRAMEWORKS:
        arranged = mirrored if framework == "pytorch" else dict
        init, grads = arranged(INIT), arranged(GRADS)
        early = {name: rows[:SAVED_AT] for name, rows in grads.items()}
        late = {name: rows[SAVED_AT:] for name, rows in grads.items()}
        run, resumed = (linear_run(algorithm, framework, init, point, STEP_HINT) for _ in range(2))
        before = run.follow(early)
        through_checkpoint(run, resumed, tmp_path / framework)
        after = run.follow(late)
        assert_close(resumed.follow(late), after, 0)
        trajectories.append(arranged({n: np.concatenate([before[n], after[n]]) for n in init}))
    assert_close(*trajectories, ATOL)

    expected = yardstick(INIT, GRADS, point, STEP_HINT)
    for trajectory in trajectories:
        assert_close(trajectory, expected, ATOL)


@every_algorithm
# JAX follows the same trajectory, and takes seconds to compile each step.
@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=pytest.mark.slow)])
def test_learns_digits_with_its_self_tuning_setting(algorithm, framework):
    before, after = losses_on_digits(algorithm, framework)
    assert after < 0.8 * before


# Flax's shape, and the way from it to PyTorch's layout.
LAYERS = {
    "Dense_0/kernel": ((3, 4), lambda w: w.mT),
    "Conv_0/kernel": ((3, 2, 2, 4), lambda w: np.moveaxis(w, (-1, -2), (-4, -3))),
    "attention/query/kernel": ((3, 2, 2), lambda w: w.reshape(*w.shape[:-2], 4).mT),
    "attention/query/bias": ((2, 2), lambda w: w.reshape(*w.shape[:-2], 4)),
    "attention/out/kernel": ((2, 2, 3), lambda w: w.reshape(*w.shape[:-3], 4, 3).mT),
    "Embed_0/embedding": ((4, 3), lambda w: w),
}


@pytest.mark.parametrize("algorithm", ["adafactor", "muon", "soap"])
def test_a_layer_takes_the_same_step_in_each_framework_s_layout(algorithm):
    def in_pytorch(tensors):
        return {name: np.ascontiguousarray(LAYERS[name][1](w)) for name, w in tensors.items()}

    point = CASES[algorithm].point
    init, grads = random_problem({name: shape for name, (shape, _) in LAYERS.items()}, 8)
    in_jax = linear_run(algorithm, "jax", init, point).follow(grads)
    run = linear_run(algorithm, "pytorch", in_pytorch(init), point)
    assert_close(run.follow(in_pytorch(grads)), in_pytorch(in_jax), ATOL)


@pytest.mark.parametrize("algorithm", ["adafactor", "soap"])
def test_more_than_two_axes_match_the_yardstick(algorithm):
    point, yardstick = CASES[algorithm]
    init, grads = random_problem({"cube": (2, 4, 3), "flat": (1, 3, 3)}, 12)
    run = linear_run(algorithm, "pytorch", init, point, STEP_HINT)
    assert_close(run.follow(grads), yardstick(init, grads, point, STEP_HINT), ATOL)


def test_muon_leaves_embeddings_to_nadamw():
    init, grads = random_problem({"node_Embedder": (4, 3)}, 4)
    runs = [linear_run(algorithm, "pytorch", init, ADAM) for algorithm in ("muon", "nadamw")]
    assert_close(*(run.follow(grads) for run in runs), 0)


@every_algorithm
def test_a_gradient_of_zero_does_no_harm(algorithm):
    point = {name: 0 for name in vars(self_tuning(algorithm)) if name.endswith("weight_decay")}
    run = linear_run(algorithm, "pytorch", INIT, CASES[algorithm].point | point)
    run.follow({name: 0 * rows[:4] for name, rows in GRADS.items()})
    assert_close(run.weights(), INIT, 1e-6)
