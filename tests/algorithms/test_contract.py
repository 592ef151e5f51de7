"""What holds for every bundled algorithm."""

import dataclasses
import inspect
import json

import numpy as np
import pytest

from algorithmic_efficiency import rules
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.submissions._shared.schedules import warmup_cosine
from tests.algorithms.driver import (
    ALGORITHMS,
    FRAMEWORKS,
    Log,
    assert_close,
    gradient_batch,
    linear_run,
    points_of,
    random_problem,
    self_tuning,
    submission,
)
from tests.support import python

every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)
every_framework = pytest.mark.parametrize("framework", FRAMEWORKS)

INIT, GRADS = random_problem({"vector": (4,)}, 3)

SIGNATURES = {
    "get_batch_size": "workload_name",
    "init_optimizer_state": "workload model_params model_state hyperparameters rng",
    "data_selection": "workload input_queue optimizer_state current_param_container model_state "
    "hyperparameters global_step rng",
    "update_params": "workload current_param_container current_params_types model_state "
    "hyperparameters batch loss_type optimizer_state eval_results global_step rng",
    "prepare_for_eval": "workload current_param_container current_params_types model_state "
    "hyperparameters loss_type optimizer_state eval_results global_step rng",
}


@every_algorithm
@every_framework
def test_signatures_are_the_official_ones(algorithm, framework):
    module = submission(algorithm, framework)
    for name, parameters in SIGNATURES.items():
        assert list(inspect.signature(getattr(module, name)).parameters) == parameters.split()


@every_framework
def test_the_other_framework_is_never_imported(framework):
    others = {"pytorch": {"jax", "flax", "optax"}, "jax": {"torch"}}[framework]
    modules = [submission(algorithm, framework).__name__ for algorithm in ALGORITHMS]
    modules.append(f"algorithmic_efficiency.submissions.{framework}")
    loaded = python("-c", f"import sys, {', '.join(modules)}; print(*sys.modules)").stdout.split()
    assert not others & set(loaded)


@pytest.mark.parametrize(
    ("algorithm", "sizes"),
    [
        ("nadamw", [262_144, 32, 1024, 1024, 256, 256, 512, 128, 64]),
        ("schedule_free", [262_144, 16, 1024, 1024, 224, 128, 512, 128, 64]),
        ("shampoo", [262_144, 32, 1024, 1024, 200, 224, 512, 128, 64]),
    ],
)
@every_framework
def test_batch_sizes(algorithm, sizes, framework):
    get_batch_size = submission(algorithm, framework).get_batch_size
    assert [get_batch_size(name) for name in rules.version("2026").scored] == sizes
    with pytest.raises(ValueError, match="ogbg_gelu"):
        get_batch_size("ogbg_gelu")


@every_algorithm
def test_each_point_of_the_search_space_trains(algorithm):
    points = points_of(algorithm)
    assert len(points) == 5
    for point in points:
        moved = linear_run(algorithm, "pytorch", INIT, point).follow(GRADS)["vector"][-1]
        assert np.isfinite(moved).all()
        assert (moved != INIT["vector"]).all()


@pytest.mark.parametrize(("algorithm", "number"), [("nadamw", 5), ("shampoo", 1)])
def test_self_tuning_is_a_published_point(algorithm, number):
    settings = self_tuning(algorithm)
    assert dataclasses.replace(settings, **points_of(algorithm)[number - 1]) == settings


@pytest.mark.parametrize(
    ("algorithm", "point", "dropout_rate", "label_smoothing"),
    [
        ("nadamw", None, 0.1, 0.0),
        ("shampoo", None, 0.1, 0.0),
        ("schedule_free", None, None, 0.2),
        ("schedule_free", {"learning_rate": 0.1}, None, 0.0),
        ("nadamw", {"learning_rate": 1}, None, 0.0),
        # The harness has built the point's rates into the model.
        ("nadamw", {"dropout_rate": 0.3, "aux_dropout_rate": 0, "label_smoothing": 0.4}, None, 0.4),
    ],
)
@every_framework
def test_what_reaches_the_workload(algorithm, point, dropout_rate, label_smoothing, framework):
    run = linear_run(algorithm, framework, INIT, point)
    run.follow(GRADS)
    assert run.workload.dropout_rate == dropout_rate
    assert run.workload.label_smoothing == label_smoothing


@every_algorithm
@every_framework
def test_the_recorded_hyperparameters_are_a_point_with_the_same_settings(algorithm, framework):
    recorded = linear_run(algorithm, framework, INIT, None).workload.recorded_hyperparameters
    assert json.loads(json.dumps(recorded)) == vars(self_tuning(algorithm))
    again = linear_run(algorithm, framework, INIT, recorded).workload.recorded_hyperparameters
    assert again == recorded


@every_algorithm
def test_a_small_point_takes_the_rest_from_self_tuning(algorithm):
    # Clipping is among the things that a point has to ask for.
    point = {"grad_clip": self_tuning(algorithm).grad_clip}
    runs = [linear_run(algorithm, "pytorch", INIT, given) for given in (point, None)]
    assert_close(*(run.follow(GRADS) for run in runs), 0)


@pytest.mark.parametrize(
    ("algorithm", "point", "message"),
    [
        ("nadamw", {"learning_rte": 0.1}, "'learning_rte'. Did you mean 'learning_rate'.*beta2"),
        ("nadamw", {"learning_rate": "0.1"}, "learning_rate is '0.1', but must be a number"),
        ("nadamw", {"learning_rate": -1}, "learning_rate is -1"),
        ("nadamw", {"learning_rate": True}, "learning_rate is True"),
        ("nadamw", {"learning_rate": None}, "learning_rate is None"),
        ("nadamw", {"learning_rate": 10**400}, "learning_rate is 1000"),
        ("nadamw", {"weight_decay": float("nan")}, "weight_decay is nan"),
        ("nadamw", {"beta2": 1}, "beta2 is 1, but must be a number from 0 to below 1"),
        ("nadamw", {"one_minus_beta1": 0}, "one_minus_beta1 is 0"),
        ("nadamw", {"dropout_rate": 10}, "dropout_rate is 10"),
        ("nadamw", {"grad_clip": 0}, "grad_clip is 0, but must be a number above 0, or null"),
        ("lion", {"epsilon": 1e-8}, "Unknown hyperparameter 'epsilon'"),
        ("soap", {"precondition_frequency": 0}, "whole number, 1 or more"),
        ("schedule_free", {"version": 1}, "version is 1, but must be one of v1, v2"),
        ("schedule_free", {"restarts": "false"}, "must be true or false"),
        ("schedule_free", {"one_minus_beta1": 1}, "one_minus_beta1 is 1"),
        ("shampoo", {"beta2": 0.9}, "'beta2'.*one_minus_beta2"),
        ("shampoo", {"grafting_type": "ADAMW"}, "one of ADAM, RMSPROP"),
        ("shampoo", {"precondition_frequency": 2.5}, "whole number, 1 or more"),
        ("shampoo", {"start_preconditioning_step": 99}, "-1 or at least precondition_frequency"),
        ("shampoo", {"use_momentum": True}, "needs the hyperparameter one_minus_momentum"),
        ("shampoo", {"one_minus_momentum": 0.1}, "without the hyperparameter use_momentum"),
    ],
)
@every_framework
def test_a_bad_point_is_refused(algorithm, point, message, framework):
    with pytest.raises(InputError, match=message):
        linear_run(algorithm, framework, INIT, point)


def test_the_cosine_stays_at_zero_unless_told_to_rise():
    steps = (0, 5, 10, 55, 100, 145, 190)
    assert list(map(warmup_cosine(100, 0.1), steps)) == pytest.approx([0, 0.5, 1, 0.5, 0, 0, 0])
    assert warmup_cosine(100, 0.1, rises_again=True)(190) == pytest.approx(1)
    assert warmup_cosine(100, 0)(0) == 1


@pytest.mark.parametrize(
    ("framework", "steps"), [("pytorch", [*range(101), 500]), ("jax", list(range(0, 501, 100)))]
)
def test_logs_the_mean_loss_and_the_unclipped_norm(framework, steps):
    init = {"vector": np.float32([1, 2])}
    run = linear_run("nadamw", framework, init, {"grad_clip": 0.1})
    run.workload.metrics_logger = log = Log()
    for _ in range(502):
        run.step(gradient_batch({"vector": np.float32([6, 8])}, count=2))
    assert list(log.rows) == steps
    assert log.rows[0] == pytest.approx({"loss": 11, "grad_norm": 5})


@every_framework
def test_clipping_scales_all_gradients_by_their_joint_norm(framework):
    init, grads = random_problem({"a": (4,), "b": (2, 3)}, 8)
    norms = np.sqrt(sum((rows.reshape(8, -1) ** 2).sum(1) for rows in grads.values()))
    scales = np.minimum(1, 3 / norms)
    assert scales.min() < 0.9 < scales.max() == 1
    clipped = {name: (rows.T * scales).T for name, rows in grads.items()}
    point = {"learning_rate": 0.1}
    actual = linear_run("nadamw", framework, init, point | {"grad_clip": 3}).follow(grads)
    assert_close(actual, linear_run("nadamw", framework, init, point).follow(clipped), 1e-6)


@every_framework
def test_a_batch_without_labels_does_no_harm(framework):
    run = linear_run("nadamw", framework, INIT, {"weight_decay": 0})
    run.step(gradient_batch({"vector": np.zeros(4, np.float32)}, count=0))
    assert_close(run.weights(), INIT, 0)


@every_algorithm
def test_pytorch_leaves_a_tensor_without_a_gradient_alone(algorithm):
    unused = {"unused": np.ones(4, np.float32)}
    history = linear_run(algorithm, "pytorch", INIT | unused, None).follow(GRADS)
    assert (history.pop("unused") == 1).all()
    assert_close(history, linear_run(algorithm, "pytorch", INIT, None).follow(GRADS), 0)


@pytest.mark.parametrize(
    ("algorithm", "point"),
    [
        ("nadamw", None),
        ("schedule_free", None),
        ("shampoo", {"precondition_frequency": 2}),
        ("soap", {"precondition_frequency": 2}),
        ("ademamix", None),
    ],
)
def test_jax_compiles_once_and_donates(algorithm, point, caplog):
    import jax

    run = linear_run(algorithm, "jax", INIT, point)
    before = jax.tree.leaves((run.params, run.state.state))
    with jax.log_compiles():
        run.follow(GRADS)
    assert sum("Finished XLA compilation" in message for message in caplog.messages) == 1
    assert all(array.is_deleted() for array in before)
