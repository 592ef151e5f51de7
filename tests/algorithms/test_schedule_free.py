"""Schedule-Free AdamW's batch norm and restarts, which the reference trajectories lack."""

import numpy as np
import pytest

from algorithmic_efficiency.submissions.schedule_free.progress import Progress
from tests.algorithms.driver import FRAMEWORKS, Run, assert_close, linear_run, random_problem, toys

POINT = {"learning_rate": 0.3, "one_minus_beta1": 0.5, "beta2": 0.9}


def train_with_batch_norm(framework, version):
    """The weights and running means before and after each of 7 steps, and the batches' inputs."""
    init, _ = random_problem({"in": (3, 4), "out": (4,)}, 0)
    _, data = random_problem({"inputs": (8, 3), "targets": (8,)}, 7, seed=1)
    workload = toys(framework).Normalised(init, 25)
    run = Run("schedule_free", workload, POINT | {"version": version})
    weights, means = [run.weights()], [workload.running_mean(run)]
    for inputs, targets in zip(*data.values(), strict=True):
        run.step({"inputs": inputs, "targets": targets})
        weights.append(run.weights())
        means.append(workload.running_mean(run))
    return weights, means, data["inputs"]


def test_v2_gathers_statistics_at_the_averaged_weights_on_every_third_step():
    final = []
    for framework in FRAMEWORKS:
        weights, means, inputs = train_with_batch_norm(framework, "v2")
        for step in range(7):
            at_x = 0.9 * means[step] + 0.1 * (inputs[step] @ weights[step]["in"]).mean(0)
            expected = at_x if step % 3 == 0 else means[step]
            np.testing.assert_allclose(means[step + 1], expected, rtol=0, atol=1e-6)
        final.append(weights[-1])
    # They would part if JAX took its gradient with the running statistics.
    assert_close(*final, 1e-5)


def test_v1_gathers_statistics_in_every_gradient_pass():
    histories = []
    for framework in FRAMEWORKS:
        weights, means, inputs = train_with_batch_norm(framework, "v1")
        assert np.diff(means, axis=0).all()
        at_x = 0.9 * means[6] + 0.1 * (inputs[6] @ weights[6]["in"]).mean(0)
        assert np.abs(means[7] - at_x).max() > 1e-3
        histories.append(means)
    np.testing.assert_allclose(*histories, rtol=0, atol=1e-5)


@pytest.mark.parametrize("beta2", [0.62918, 0.9])
def test_v1_rounds_alike_in_both_frameworks_at_any_beta2(beta2):
    # At the reference's beta2 it makes no difference whether beta2 is rounded too. Here it does.
    init, grads = random_problem({"vector": (50,)}, 20)
    point = POINT | {"version": "v1", "beta2": beta2}
    runs = [linear_run("schedule_free", framework, init, point) for framework in FRAMEWORKS]
    assert_close(*(run.follow(grads) for run in runs), 5e-6)


def evaluations(values, metric="accuracy"):
    return [(step, {f"validation/{metric}": value}) for step, value in enumerate(values)]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_restart_is_a_fresh_run_at_half_the_rate(framework):
    init, grads = random_problem({"vector": (5,)}, 4)
    point = POINT | {"version": "v1", "warmup_factor": 0.2}
    run = linear_run("schedule_free", framework, init, point | {"restarts": True})
    run.follow(grads)
    for count, rate in [(4, 0.15), (5, 0.075)]:
        run.eval_results = evaluations([0.5] * count)
        fresh = linear_run("schedule_free", framework, init, point | {"learning_rate": rate})
        assert_close(run.follow(grads), fresh.follow(grads), 0)


def test_there_is_no_restart_unless_asked_for():
    init, grads = random_problem({"vector": (5,)}, 6)
    stalled, plain = (linear_run("schedule_free", "pytorch", init, POINT) for _ in range(2))
    stalled.eval_results = evaluations([0.5] * 4)
    assert_close(stalled.follow(grads), plain.follow(grads), 0)


@pytest.mark.parametrize(
    ("metric", "values", "step", "fires"),
    [
        ("accuracy", [0.5, 0.5, 0.5, 0.505], 11, True),
        ("accuracy", [0.5, 0.5, 0.5, 0.505], 10, False),
        ("accuracy", [0.5, 0.5, 0.5], 11, False),
        ("accuracy", [0.4, 0.5, 0.5, 0.5, 0.5], 11, False),
        ("accuracy", [0.9, 0.4, 0.5, 0.5, 0.5], 11, False),
        ("accuracy", [0.9, 0.4, 0.5, 0.5, 0.5, 0.5], 11, True),
        ("loss", [4, 3, 2, 1], 11, False),
        ("wer", [1, 2, 3, 4], 11, True),
    ],
)
def test_restart_rule(metric, values, step, fires):
    class Workload:
        step_hint, target_metric_name = 100, metric
        higher_is_better = metric == "accuracy"

    progress, results = Progress(), evaluations(values, metric)
    assert progress.restart_if_stalled(Workload, results, step) == fires
    assert not progress.restart_if_stalled(Workload, results, step)
