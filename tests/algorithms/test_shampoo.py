"""Shampoo beyond its reference trajectories: options, layouts and failures."""

import numpy as np
import pytest

from algorithmic_efficiency.errors import DivergedError
from tests.algorithms import plain_shampoo
from tests.algorithms.driver import (
    FRAMEWORKS,
    Golden,
    assert_close,
    gradient_batch,
    linear_run,
    random_problem,
)

# Roots at steps 7, 9 and 12. This epsilon keeps float32 close to float64.
POINT = Golden("shampoo_point1_adam_graft").point | {"learning_rate": 0.05, "epsilon": 1e-3}
# Each distinct shape of block costs JAX a compilation, so most tests have one.
SQUARE = {"matrix": (8, 8)}


@pytest.mark.parametrize("case", ["point1_adam_graft", "point3_sgd_graft", "point4_root2_momentum"])
def test_the_yardstick_matches_the_reference(case):
    golden = Golden(f"shampoo_{case}")
    actual = plain_shampoo.trajectory(golden["init"], golden["grads"], golden.point, 25)
    assert_close(actual, golden["params"], golden.atol)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(
    ("shapes", "changes"),
    [
        (SQUARE, {"grafting_type": "RMSPROP", "learning_rate": 0.01, "use_nadam": False}),
        (SQUARE, {"grafting_type": "ADAGRAD", "use_cosine_decay": False}),
        (SQUARE, {"grafting_type": "NONE", "exponent_multiplier": 1.82}),
        (SQUARE, {"use_normalized_grafting": True, "communicate_params": False}),
        ({"grid": (8, 12, 8), "scalar": ()}, {}),
        # Only the table takes Adam's step.
        ({"table": (1_000_000, 1), "vector": (4,)}, {"grafting_type": "SGD"}),
    ],
    ids=lambda value: "-".join(value),
)
def test_options_match_the_yardstick(shapes, changes, framework):
    init, grads = random_problem(shapes, 9)
    point = POINT | changes
    actual = linear_run("shampoo", framework, init, point).follow(grads)
    assert_close(actual, plain_shampoo.trajectory(init, grads, point, 25), 5e-6)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(("dtype", "spare_bits"), [("BF16", 16), ("FP16", 13)])
def test_a_narrow_communication_dtype_rounds_the_weights(dtype, spare_bits, framework):
    init, grads = random_problem({"vector": (4,)}, 3)
    point = POINT | {"communication_dtype": dtype}
    actual = linear_run("shampoo", framework, init, point).follow(grads)
    assert not (actual["vector"].view(np.uint32) % 2**spare_bits).any()
    assert_close(actual, plain_shampoo.trajectory(init, grads, point, 25), 2.0 ** (spare_bits - 23))


# A Flax parameter's name and shape, and the way from its layout to PyTorch's.
FLAX_LAYOUTS = {
    "Conv_0/kernel": ((2, 2, 3, 6), lambda a: a.transpose(3, 2, 0, 1)),
    "ConvTranspose_0/kernel": ((2, 2, 6, 3), lambda a: a.transpose(2, 3, 0, 1)),
    "Block/depthwise_kernel": ((2, 1, 3), lambda a: a.transpose(2, 1, 0)),
    "Dense_0/kernel": ((6, 12), lambda a: a.T),
    "Attention/query/kernel": ((3, 2, 3), lambda a: a.reshape(3, 6).T),
    "Attention/query/bias": ((3, 4), lambda a: a.reshape(12)),
    "Attention/out/kernel": ((4, 3, 6), lambda a: a.reshape(12, 6).T),
}


def test_flax_layouts_are_cut_as_pytorch_s_are():
    def one(weights):
        return {name: FLAX_LAYOUTS[name][1](array).copy() for name, array in weights.items()}

    def many(history):
        return {
            name: np.stack([FLAX_LAYOUTS[name][1](array) for array in arrays])
            for name, arrays in history.items()
        }

    init, grads = random_problem({name: row[0] for name, row in FLAX_LAYOUTS.items()}, 9)
    point = POINT | {"max_preconditioner_dim": 6}
    in_jax = linear_run("shampoo", "jax", init, point).follow(grads)
    in_pytorch = linear_run("shampoo", "pytorch", one(init), point).follow(many(grads))
    assert_close(many(in_jax), in_pytorch, 5e-6)


@pytest.mark.parametrize("poison", [np.nan, 1e30], ids=["nan", "overflowing_square"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_factor_that_is_not_finite_ends_the_trial(framework, poison):
    init, grads = random_problem({"vector": (4,)}, 7)
    grads["vector"][3, 0] = poison
    run = linear_run("shampoo", framework, init, POINT)
    if framework == "pytorch":
        with pytest.raises(DivergedError, match="update 7"):
            run.follow(grads)
    else:
        assert np.isnan(run.follow(grads)["vector"][-1]).all()


def break_eigh(monkeypatch, framework, fails):
    """Makes the solver fail, in its framework's way, wherever `fails(matrices)` holds."""
    if framework == "pytorch":
        import torch

        solve = torch.linalg.eigh

        def eigh(matrices):
            if fails(matrices):
                raise torch.linalg.LinAlgError("The algorithm failed to converge")
            return solve(matrices)

        monkeypatch.setattr(torch.linalg, "eigh", eigh)
    else:
        import jax

        solve = jax.lax.linalg.eigh

        def eigh(matrix, **options):
            parts = solve(matrix, **options)
            return tuple(jax.numpy.where(fails(matrix), np.nan, part) for part in parts)

        monkeypatch.setattr(jax.lax.linalg, "eigh", eigh)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_failed_decomposition_is_retried_in_float64(framework, monkeypatch):
    break_eigh(monkeypatch, framework, lambda matrices: matrices.dtype.itemsize == 4)
    init, grads = random_problem({"vector": (8,)}, 9)
    actual = linear_run("shampoo", framework, init, POINT).follow(grads)
    assert_close(actual, plain_shampoo.trajectory(init, grads, POINT, 25), 5e-6)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_after_two_failures_the_last_root_is_kept(framework, monkeypatch, caplog):
    # The solver works at step 7. A large gradient then makes it fail until the end.
    break_eigh(monkeypatch, framework, lambda matrices: matrices.max() > 20)
    init, grads = random_problem({"vector": (4,)}, 101)
    grads["vector"][7, 0] = 100
    actual = linear_run("shampoo", framework, init, POINT).follow(grads)
    assert "could not decompose" in caplog.text
    only_once = POINT | {"precondition_frequency": 7}
    expected = plain_shampoo.trajectory(init, {"vector": grads["vector"][:13]}, only_once, 25)
    assert_close({"vector": actual["vector"][:13]}, expected, 5e-6)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_gradient_of_zero_only_decays(framework):
    run = linear_run("shampoo", framework, {"vector": np.ones(4, np.float32)}, POINT)
    for _ in range(9):
        run.step(gradient_batch({"vector": np.zeros(4, np.float32)}))
    weights = run.weights()["vector"]
    assert ((weights > 0.95) & (weights < 1)).all()
