"""State that appears after init_optimizer_state comes back right, or is reported in time."""

import collections
import functools
import sys
import threading
import types

import numpy as np
import pytest

from algorithmic_efficiency.checkpoint.store import Checkpoints
from tests.harness import Records, make_backend, run, write_submission


def save_changed(folder, initialise, change, framework="pytorch"):
    """The changed state, and what a new launch gets back: None if there is no checkpoint."""
    checkpoints, state = Checkpoints(folder, make_backend(framework)), initialise()
    checkpoints.note_start(state, "tests")
    state |= change(state)
    checkpoints.save(1, state)
    return state, Checkpoints(folder, make_backend(framework)).restore(initialise(), "tests")


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def apply(self, value):
        return self.factor * value


def scale(value, factor=9):
    return factor * value


def closure(factor):
    return lambda value: factor * value


@pytest.mark.parametrize(
    "make",
    [
        closure,
        lambda factor: Scale(factor).apply,
        lambda factor: functools.partial(scale, factor=factor),
        lambda factor: lambda value, factor=factor: factor * value,
    ],
)
def test_a_function_that_was_made_anew_keeps_its_values(tmp_path, caplog, make):
    _, restored = save_changed(tmp_path, lambda: {"f": make(2)}, lambda _: {"f": make(3)})
    assert restored["f"](5) == 15 and not caplog.text


def test_an_optax_optimizer_that_was_made_anew_keeps_its_rate(tmp_path, caplog):
    import optax

    def make(rate):
        return {"update": optax.sgd(optax.linear_schedule(rate, 0, 10)).update}

    _, restored = save_changed(tmp_path, lambda: make(1.0), lambda _: make(0.25), "jax")
    state = optax.sgd(lambda step: 0).init(np.float32(1))
    assert restored["update"](np.float32(1), state)[0] == -0.25 and not caplog.text


def test_late_values_come_back(tmp_path, caplog):
    import torch

    late = [torch.bfloat16, torch.device("cpu"), torch.Size([2, 3]), np.dtype("int8"), range(3)]
    late += [slice(1, None), 2j, collections.defaultdict(list, a=[1]), scale, closure, Scale]
    state, restored = save_changed(tmp_path, lambda: {"x": [torch.float32]}, lambda _: {"x": late})
    assert repr(restored) == repr(state) and not caplog.text


def test_a_constant_that_the_state_began_with_is_not_overwritten(tmp_path):
    phases = [{"rate": 1}, {"rate": 2}]
    _, restored = save_changed(tmp_path, lambda: {"x": phases[0]}, lambda _: {"x": phases[1]})
    assert restored == {"x": {"rate": 2}} and phases == [{"rate": 1}, {"rate": 2}]


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (None, threading.Lock()),
        (None, closure(2)),
        (None, iter([1])),
        (np.sin, max),
        (lambda: 1, lambda: 2),
    ],
)
def test_what_could_not_be_restored_is_named_and_not_written(tmp_path, caplog, first, later):
    _, restored = save_changed(tmp_path, lambda: {"x": [first]}, lambda _: {"x": [later]})
    assert restored is None and "x[0]" in caplog.text and "init_optimizer_state" in caplog.text


def test_what_would_start_afresh_is_named(tmp_path, caplog):
    _, restored = save_changed(tmp_path, lambda: {"x": np.sin}, lambda _: {"x": np.cos})
    assert restored == {"x": np.sin} and "cannot hold x (ufunc)" in caplog.text


def test_a_run_is_told_early_and_goes_on(tmp_path):
    extra = """
    import itertools, threading
    def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
        return {"counter": itertools.count()}
    """
    step = """
    print("step", global_step, file=__import__("sys").stderr)
    if global_step == 2:
        optimizer_state["lock"] = threading.Lock()
    """
    path = write_submission(tmp_path, step, extra=extra)
    settings = {"submission_path": path, "eval_period_steps": 2, "framework": "jax"}
    flags = ("--nosave_intermediate_checkpoints", "--eval_splits=validation", "--batch_size=16")
    output = run(tmp_path, *flags, max_global_steps=6, **settings).stderr
    assert output.index("optimizer_state['counter']") < output.index("step 0")
    assert output.index("optimizer_state['lock']") < output.index("\nstep 4")
    assert output.count("warning: ") == 2 and Records(tmp_path).summary["global_step"] == 6

    output = run(tmp_path, *flags, "--resume_last_run", max_global_steps=8, **settings).stderr
    assert "Resuming after step 2." in output
    assert Records(tmp_path).column("global_step") == [1, 2, 4, 6, 8]


@pytest.mark.parametrize("address", [id, lambda tensor: (tensor.data_ptr(), "cpu")])
def test_state_that_is_kept_by_a_parameters_address_follows_it(tmp_path, address):
    import torch

    def initialise():
        return {"model": torch.nn.Linear(2, 2), "counts": {}, "empty": torch.zeros(0), "step": 0}

    def change(state):
        weight, bias = state["model"].parameters()
        return {"counts": {address(weight): 1, address(bias): 2}, "frozen": {address(bias)}}

    _, restored = save_changed(tmp_path, initialise, change)
    weight, bias = restored["model"].parameters()
    assert restored["counts"] == {address(weight): 1, address(bias): 2}
    assert (restored["frozen"], restored["step"]) == ({address(bias)}, 0)


@pytest.mark.parametrize(
    ("holder", "late", "is_restored"),
    [
        ("Optimizer", "Projector", True),
        ("Subclass", "Projector", True),
        ("Unrelated", "Projector", False),
        ("Optimizer", "Loader", False),
    ],
)
def test_a_helper_from_the_optimizers_package(tmp_path, monkeypatch, holder, late, is_restored):
    package = types.ModuleType("shipped")
    monkeypatch.setitem(sys.modules, "shipped", package)
    source = "class Optimizer: ...\nclass Projector: ...\nclass Loader:\n"
    exec(source + "  def state_dict(self): ...\n  def load_state_dict(self, _): ...", vars(package))
    package.Subclass = type("Subclass", (package.Optimizer,), {"__module__": "other"})
    package.Unrelated = type("Unrelated", (), {"__module__": "other"})

    def change(state):
        state["x"].helper = getattr(package, late)()
        state["x"].helper.rank = 3
        return {}

    _, restored = save_changed(tmp_path, lambda: {"x": getattr(package, holder)()}, change)
    assert restored["x"].helper.rank == 3 if is_restored else restored is None
