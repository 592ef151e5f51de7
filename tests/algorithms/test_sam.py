"""SAM's second pass: where it is taken, and what it must leave alone."""

import numpy as np
import pytest

from tests import harness
from tests.algorithms.driver import FRAMEWORKS, Log, Run, assert_close, random_problem, toys

POINT = {"learning_rate": 0.1, "one_minus_beta1": 0.2, "beta2": 0.9, "weight_decay": 0.3}
POINT |= {"warmup_factor": 0, "grad_clip": 1.5}
INIT, _ = random_problem({"in": (3, 4), "out": (4,)}, 0)
_, DATA = random_problem({"inputs": (8, 3), "targets": (8,)}, 5, seed=1)
BATCHES = [{name: rows[step] for name, rows in DATA.items()} for step in range(5)]


@pytest.fixture(scope="module")
def expected():
    """The final weights and running mean, and the first loss, by optax's SAM."""
    import jax
    import optax

    def loss(params, batch):
        hidden = jax.nn.standardize(batch["inputs"] @ params["in"], axis=0, epsilon=1e-5)
        return ((hidden @ params["out"] - batch["targets"]) ** 2).mean()

    adamw = optax.adamw(optax.cosine_decay_schedule(0.1, 10), 0.8, 0.9, weight_decay=0.3)
    sam = optax.contrib.sam(
        optax.chain(optax.clip_by_global_norm(1.5), adamw),
        optax.chain(optax.contrib.normalize(), optax.sgd(0.5)),
        opaque_mode=True,
    )

    @jax.jit
    def step(params, state, batch):
        def gradient(point, _=None):
            return jax.grad(loss)(point, batch)

        updates, state = sam.update(gradient(params), state, params, grad_fn=gradient)
        return optax.apply_updates(params, updates), state

    params, state, mean = INIT, sam.init(INIT), 0
    for batch in BATCHES:
        mean = 0.9 * mean + 0.1 * (batch["inputs"] @ np.asarray(params["in"])).mean(0)
        params, state = step(params, state, batch)
    return params, mean, float(jax.jit(loss)(INIT, BATCHES[0]))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_matches_optax_and_records_only_the_first_pass(framework, expected):
    weights, running_mean, first_loss = expected
    workload = toys(framework).Normalised(INIT, 10)
    workload.metrics_logger = log = Log()
    run = Run("sam", workload, POINT | {"rho": 0.5})
    for batch in BATCHES:
        run.step(batch)
    assert_close(run.weights(), weights, 5e-6)
    np.testing.assert_allclose(workload.running_mean(run), running_mean, atol=5e-6)
    assert log.rows[0]["loss"] == pytest.approx(first_loss, rel=1e-5)


def test_pytorch_draws_the_same_dropout_masks_for_both_passes():
    """So with no ascent it is AdamW, to the last bit."""

    def train(algorithm, point):
        workload = harness.make_workload("ogbg_mini", "pytorch")
        workload.framework = "pytorch"
        run = Run(algorithm, workload, point)
        for step in range(2):
            run.step(workload.pipeline.assemble("train", np.arange(4) + 4 * step, 4))
        return {name: p.detach().numpy() for name, p in run.params.named_parameters()}

    assert_close(train("sam", POINT | {"rho": 0}), train("adamw", POINT), 0)
