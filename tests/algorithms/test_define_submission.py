"""Submissions that `define_submission` makes from a user's optimizer."""

import importlib
import json

import cloudpickle
import numpy as np
import pytest

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import submission
from tests.algorithms.driver import (
    FRAMEWORKS,
    Run,
    assert_close,
    linear_run,
    losses_on_digits,
    random_problem,
    through_checkpoint,
    toys,
)
from tests.support import ROOT

every_framework = pytest.mark.parametrize("framework", FRAMEWORKS)

INIT, GRADS = random_problem({"a": (3, 2), "b": (4,)}, 12)
EXAMPLES = {"pytorch": "schedulefree_adamw.py", "jax": "optax_adabelief.py"}


def define(framework, make, defaults, namespace=None, **options):
    module = importlib.import_module(f"algorithmic_efficiency.submissions.{framework}")
    return module.define_submission(
        {} if namespace is None else namespace, make, defaults, **options
    )


def sgd(framework):
    if framework == "jax":
        import optax

        return lambda rate, h: optax.chain(optax.scale(h.gain), optax.sgd(rate))
    import torch

    return lambda model, h: torch.optim.SGD(model.parameters(), h.learning_rate * h.gain)


DEFAULTS = {"learning_rate": 0.1, "gain": 2, "warmup_factor": 0.2, "label_smoothing": 0.3}
DEFAULTS |= {"dropout_rate": 0.4, "grad_clip": 0.5}


@pytest.mark.parametrize(
    ("schedule", "point", "peak", "dropout_rate"),
    [("cosine", None, 0.2, 0.4), ("constant", {"gain": 3, "dropout_rate": 0.1}, 0.3, None)],
)
@every_framework
def test_schedules_clips_and_smooths(framework, schedule, point, peak, dropout_rate):
    module = define(framework, sgd(framework), DEFAULTS, schedule=schedule)
    run = linear_run(module, framework, INIT, point, step_hint=10)
    cosine = (1 + np.cos(np.pi * np.minimum(np.arange(10) / 8, 1))) / 2
    rates = peak * np.array([0, 0.5, *(cosine if schedule == "cosine" else np.ones(10))])
    norms = np.sqrt(sum((rows.reshape(12, -1) ** 2).sum(1) for rows in GRADS.values()))
    steps = {name: (rows.T * rates * 0.5 / norms).T for name, rows in GRADS.items()}
    assert_close(run.follow(GRADS), {n: INIT[n] - steps[n].cumsum(0) for n in INIT}, 2e-6)
    assert (run.workload.label_smoothing, run.workload.dropout_rate) == (0.3, dropout_rate)


def check_resuming(start, folder):
    """From a checkpoint made at an evaluation, when other weights stand in for the training's."""
    run, resumed = start(), start()
    run.follow(GRADS)
    through_checkpoint(run, resumed, folder)
    assert_close(resumed.follow(GRADS), run.follow(GRADS), 0)


def test_the_schedulefree_example_evaluates_the_average(tmp_path):
    import torch
    from schedulefree import AdamWScheduleFree

    params = {name: torch.tensor(weights) for name, weights in INIT.items()}
    optimizer = AdamWScheduleFree(params.values(), 0.1, weight_decay=0.08)
    optimizer.train()
    for step in range(12):
        for name, param in params.items():
            param.grad = torch.tensor(GRADS[name][step])
        optimizer.step()
    optimizer.eval()

    module = submission.load(ROOT / "examples" / EXAMPLES["pytorch"])
    run = linear_run(module, "pytorch", INIT, {"learning_rate": 0.1})
    run.follow(GRADS)
    assert_close(run.weights(), {name: param.numpy() for name, param in params.items()}, 2e-6)
    check_resuming(lambda: linear_run(module, "pytorch", INIT, None), tmp_path)


def test_optax_schedule_free_evaluates_the_average_inside_a_partition(tmp_path):
    import optax

    from tests.algorithms import yardsticks

    def make(rate, h=None):
        parts = {"free": optax.contrib.schedule_free_adamw(rate), "plain": optax.sgd(rate)}
        return optax.partition(parts, {"a": "free", "b": "plain"})

    def only(name):
        return {name: INIT[name]}, {name: GRADS[name]}

    average = optax.contrib.schedule_free_eval_params
    expected = yardsticks.follow(optax.contrib.schedule_free_adamw(0.1), *only("a"), average)
    expected |= yardsticks.follow(optax.sgd(0.1), *only("b"))
    module = define("jax", make, {"learning_rate": 0.1, "warmup_factor": 0}, schedule="constant")
    run = linear_run(module, "jax", INIT, None)
    assert_close(run.follow(GRADS), expected, 2e-6)
    # A second evaluation in a row sees the same weights.
    assert_close(run.weights(), {name: rows[-1] for name, rows in expected.items()}, 2e-6)
    check_resuming(lambda: linear_run(module, "jax", INIT, None), tmp_path)


def test_an_optimizer_that_needs_a_closure_gets_one():
    import torch

    def make(model, h):
        return torch.optim.LBFGS(model.parameters(), h.learning_rate, line_search_fn="strong_wolfe")

    init, _ = random_problem({"in": (3, 4), "out": (4,)}, 0)
    inputs = random_problem({"inputs": (8, 3)}, 0, seed=1)[0]["inputs"]
    batch = {"inputs": inputs, "targets": inputs[:, 0] - inputs[:, 0].mean()}
    module = define("pytorch", make, {"learning_rate": 1, "warmup_factor": 0})
    run = Run(module, toys("pytorch").Normalised(init, 10), None)
    run.step(batch)
    outputs, _ = run.workload.model_fn(run.params, run.workload.place(batch), False)
    np.testing.assert_allclose(outputs.detach(), batch["targets"], atol=1e-2)


def trajectory(module, framework):
    return linear_run(module, framework, INIT, None).follow(GRADS)


@pytest.mark.parametrize("first_framework", FRAMEWORKS)
@every_framework
def test_a_second_call_replaces_the_first_one_s_functions_and_keeps_the_user_s(
    first_framework, framework
):
    notebook = {"get_batch_size": lambda workload_name: 7}
    first = define(first_framework, sgd(first_framework), DEFAULTS, notebook)
    before = trajectory(first, first_framework)
    own = notebook["data_selection"] = lambda workload, input_queue, *_: next(input_queue)
    notebook["get_eval_batch_size"] = lambda workload_name: 9
    edited = DEFAULTS | {"gain": 5}
    second = define(framework, sgd(framework), edited, notebook)

    assert vars(second) == {name: notebook[name] for name in notebook if name[0] != "_"}
    assert (second.get_batch_size("ogbg"), second.data_selection) == (7, own)
    expected = trajectory(define(framework, sgd(framework), edited), framework)
    assert_close(trajectory(second, framework), expected, 0)
    # The object that the first call returned is still the first submission.
    assert_close(trajectory(first, first_framework), before, 0)


@every_framework
def test_the_returned_functions_survive_cloudpickle(framework):
    mine = define(framework, sgd(framework), DEFAULTS)
    copy = cloudpickle.loads(cloudpickle.dumps(mine))
    assert copy.get_batch_size("ogbg") == 512
    assert_close(trajectory(copy, framework), trajectory(mine, framework), 0)


@pytest.mark.parametrize("point", [None, {"gain": 3, "dropout_rate": 0.1, "aux_dropout_rate": 0}])
@every_framework
def test_records_its_hyperparameters_as_json_scalars(framework, point):
    awkward = {"betas": (0.9, 0.99), "cap": np.inf, "norm": np.linalg.norm, "k": np.int64(3)}
    as_json = {"betas": "(0.9, 0.99)", "cap": "inf", "norm": "norm", "k": 3}
    run = linear_run(define(framework, sgd(framework), DEFAULTS | awkward), framework, INIT, point)
    recorded = json.loads(json.dumps(run.workload.recorded_hyperparameters))
    assert recorded == DEFAULTS | as_json | (point or {})


@pytest.mark.parametrize(
    ("changes", "point", "message"),
    [
        ({"schedule": "cosin"}, None, "Did you mean 'cosine'"),
        ({"defaults": {"lr": 0.1}}, None, "'lr'.*learning_rate"),
        ({"defaults": DEFAULTS | {"grad_clip": -1}}, None, "grad_clip is -1"),
        ({"make": lambda *_: None}, None, "returned None. Return a"),
        ({}, {"gian": 1}, "'gian'. Did you mean 'gain'"),
        ({}, {"learning_rate": "1e-3"}, "learning_rate is '1e-3'"),
    ],
)
@every_framework
def test_mistakes_are_named(framework, changes, point, message):
    with pytest.raises(InputError, match=message):
        module = define(framework, **{"make": sgd(framework), "defaults": DEFAULTS} | changes)
        linear_run(module, framework, INIT, point)


@every_framework
def test_the_wrong_framework_is_named(framework):
    (other,) = set(FRAMEWORKS) - {framework}
    with pytest.raises(InputError, match=f"Pass --framework={framework}"):
        linear_run(define(framework, sgd(framework), DEFAULTS), other, INIT, None)


@every_framework
def test_the_example_is_short_and_documented_and_trains(framework):
    path = ROOT / "examples" / EXAMPLES[framework]
    assert len([line for line in path.read_text().splitlines() if line]) < 10
    assert path.read_text() in (ROOT / "docs" / "submissions.md").read_text()
    before, after = losses_on_digits(submission.load(path), framework)
    assert after < 0.8 * before
