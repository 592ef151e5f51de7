"""Submissions that are made from nothing but an optimizer's constructor."""

import functools
import json

import numpy as np
import optax
import pytest
import schedulefree
import torch

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import named, registry
from tests.algorithms.driver import assert_close, linear_run
from tests.algorithms.test_define_submission import GRADS, INIT, check_resuming, define
from tests.harness import key, make_workload


def of(constructor, framework="pytorch"):
    return registry.optimizer_adapter(framework).define(constructor, "it", named.import_object)


def start(constructor, framework="pytorch", **point):
    return linear_run(of(constructor, framework), framework, INIT, point, 10)


class Odd(torch.optim.SGD):
    """Notes what it is given."""

    def __init__(
        self, model, num_iterations, size, lr=0.5, grad_clip=3, k=2, pair=None, how=len, **kwargs
    ):
        super().__init__(model.parameters(), lr, **kwargs)
        self.given = (num_iterations, size, grad_clip, k, pair, how, kwargs)


class Sharp(torch.optim.SGD):
    def step(self, closure=None):
        if closure is None:
            raise ValueError("It needs a closure.")
        return super().step(closure)


class Flagged(torch.optim.SGD):
    def __init__(self, groups, lr=0.02):
        super().__init__(groups, lr)
        self.flags = [group["use_muon"] for group in groups]


@pytest.mark.parametrize(
    ("point", "peak", "arguments", "schedule"),
    [
        ({}, 0.001, {}, "cosine"),
        ({"learning_rate": 0.1, "beta2": 0.5}, 0.1, {"betas": (0.9, 0.5)}, "cosine"),
        ({"betas": [0, 0.7], "schedule": "wsd"}, 0.001, {"betas": (0.0, 0.7)}, "wsd"),
        ({"beta1": 0.3, "beta2": 0.7}, 0.001, {"betas": (0.3, 0.7)}, "cosine"),
    ],
)
def test_a_class_trains_as_it_does_in_a_file(point, peak, arguments, schedule):
    def make(model, h):
        return torch.optim.Adam(model.parameters(), peak, **arguments)

    written = define("pytorch", make, {"learning_rate": peak}, schedule=schedule)
    expected = linear_run(written, "pytorch", INIT, None, 10).follow(GRADS)
    run = start(torch.optim.Adam, **point)
    assert_close(run.follow(GRADS), expected, 0)
    recorded = run.workload.recorded_hyperparameters
    assert (recorded["beta1"], recorded["beta2"]) == arguments.get("betas", (0.9, 0.999))
    assert (recorded["learning_rate"], recorded["eps"]) == (peak, 1e-8)


def adam_of_a_number(learning_rate=0.03, b1=0.9):
    return optax.chain(optax.scale_by_adam(b1), optax.scale(-learning_rate))


@pytest.mark.parametrize(("constructor", "peak"), [(optax.adam, 0.001), (adam_of_a_number, 0.03)])
def test_an_optax_function_follows_the_schedule(constructor, peak, tmp_path):
    defaults = {"learning_rate": peak, "warmup_factor": 0.2}
    written = define("jax", lambda rate, h: optax.adam(rate, b1=0.5), defaults)
    expected = linear_run(written, "jax", INIT, None, 10).follow(GRADS)
    begin = functools.partial(start, constructor, "jax", beta1=0.5, warmup_factor=0.2)
    assert_close(begin().follow(GRADS), expected, 1e-6)
    check_resuming(begin, tmp_path)


def test_arguments_get_their_types_and_clashes_a_prefix():
    run = start(Odd, size=7)
    assert run.state.optimizer.given == (10, 7, 3, 2, None, len, {})
    recorded = json.loads(json.dumps(run.workload.recorded_hyperparameters, allow_nan=False))
    expected = {"grad_clip": None, "optimizer_grad_clip": 3, "how": "default", "learning_rate": 0.5}
    assert expected.items() <= recorded.items()

    point = {"optimizer_grad_clip": 4, "k": 5.0, "pair": [1, 2], "how": "math:sqrt"}
    run = start(Odd, size=7, grad_clip=0.5, num_iterations=3, momentum=0.9, **point)
    given = "(3, 7, 4, 5, (1, 2), <built-in function sqrt>, {'momentum': 0.9})"
    assert repr(run.state.optimizer.given) == given
    assert run.state.settings.grad_clip == 0.5


@pytest.mark.parametrize(
    ("constructor", "expected"),
    [
        (torch.optim.SGD, {"schedule": "cosine", "closure": False, "split": "none"}),
        (schedulefree.AdamWScheduleFree, {"schedule": "constant", "warmup_factor": 0.05}),
        (torch.optim.Rprop, {"schedule": "constant", "warmup_factor": 0}),
        (Sharp, {"closure": True}),
        (functools.partial(Sharp, lr=0.3), {"learning_rate": 0.3, "closure": True}),
    ],
)
def test_defaults_that_follow_from_the_class(constructor, expected):
    run = start(constructor)
    assert expected.items() <= run.workload.recorded_hyperparameters.items()
    assert not np.array_equal(run.follow(GRADS)["a"][-1], INIT["a"])


def test_optimizers_of_matrices_get_the_hidden_ones():
    def optimizer(constructor):
        workload = make_workload("mnist_mini", "pytorch")
        model, _ = workload.init_model_fn(key(workload))
        made = of(constructor).init_optimizer_state(workload, model, None, None, None).optimizer
        shapes = [[tuple(p.shape) for p in group["params"]] for group in made.param_groups]
        assert shapes == [[(128, 784)], [(128,), (10, 128), (10,)]]
        return made

    muon, adamw = optimizer(torch.optim.Muon).optimizers
    assert (type(muon), type(adamw)) == (torch.optim.Muon, torch.optim.AdamW)
    assert optimizer(Flagged).flags == [True, False]


def without_a_rate(params, **kwargs):
    return torch.optim.SGD(params)


@pytest.mark.parametrize(
    ("constructor", "framework", "point", "words"),
    [
        (torch.optim.Adam, "pytorch", {"weigth_decay": 1}, "Did you mean 'weight_decay'"),
        (torch.optim.Adam, "pytorch", {"beta1": 2}, "refuses its arguments: Invalid beta"),
        (torch.optim.Adam, "pytorch", {"betas": 0.9}, "a list of 2 numbers"),
        (torch.optim.Adam, "pytorch", {"schedule": "cosin"}, "Did you mean 'cosine'"),
        (torch.optim.Adam, "pytorch", {"closure": "yes"}, "Write true or false"),
        (torch.optim.Adam, "pytorch", {"betas": [0.1, 0.7], "beta1": 0.3}, "a part of betas"),
        (torch.optim.Muon, "pytorch", {"split": "none"}, "--hparams=split=adamw"),
        (Odd, "pytorch", {}, "--hparams=size=VALUE"),
        (without_a_rate, "pytorch", {"learning_rate": 0.5}, "takes no learning rate"),
        (schedulefree.ScheduleFreeWrapper, "pytorch", {}, "wraps another optimizer"),
        (torch.nn.Linear, "pytorch", {}, "is no PyTorch optimizer"),
        (torch.optim.lr_scheduler, "pytorch", {}, "Name an optimizer's class"),
        (lambda params, lr=1: None, "pytorch", {}, "returned None"),
        (optax.scale_by_adam, "jax", {}, "takes no learning rate"),
        (optax.adam, "jax", {"b1": 0.1, "beta1": 0.2}, "Give only one"),
    ],
)
def test_mistakes_are_named(constructor, framework, point, words):
    with pytest.raises(InputError, match=words):
        start(constructor, framework, **point)


def test_an_error_names_the_hyperparameter_that_helps():
    with pytest.raises(ValueError) as caught:
        start(Sharp, closure=False).follow(GRADS)
    assert "--hparams=closure=true" in caught.value.__notes__[0]
