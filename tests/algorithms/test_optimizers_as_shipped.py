"""`define_submission` with optimizers and schedules that need more than a gradient and a step."""

import numpy as np
import pytest

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading.inline import InlineSubmission
from tests.algorithms.driver import Run, assert_close, linear_run, random_problem, toys
from tests.algorithms.test_define_submission import (
    GRADS,
    INIT,
    check_resuming,
    define,
    every_framework,
    sgd,
)
from tests.harness import key, make_workload, minis_and_frameworks

PLAIN = {"learning_rate": 0.1, "gain": 1, "warmup_factor": 0.2}
CONSTANT = {"learning_rate": 0.1, "warmup_factor": 0}
REGRESSION, _ = random_problem({"in": (3, 4), "out": (4,)}, 0)
INPUTS = random_problem({"inputs": (8, 3)}, 0, seed=1)[0]["inputs"]
BATCH = {"inputs": INPUTS, "targets": INPUTS[:, 0] - INPUTS[:, 0].mean()}


def regression(module, framework):
    return Run(module, toys(framework).Normalised(REGRESSION, 10), None)


def halved_late(step, h):
    return 1 if step < h.step_hint // 2 else 0.5


@pytest.mark.parametrize(
    ("schedule", "more", "expected"),
    [
        ("linear", {}, [0, 4, 8, 7, 6, 5, 4, 3, 2, 1, 0, 0]),
        ("wsd", {}, [0, 4, 8, 8, 8, 8, 8, 8, 8, 4, 0, 0]),
        ("wsd", {"decay_factor": 0.4}, [0, 4, 8, 8, 8, 8, 8, 6, 4, 2, 0, 0]),
        ("wsd", {"decay_factor": 1}, [0, 4, 8, 7, 6, 5, 4, 3, 2, 1, 0, 0]),
        (halved_late, {}, [8] * 5 + [4] * 7),
    ],
)
@every_framework
def test_schedules_in_eighths_of_the_peak(framework, schedule, more, expected, tmp_path):
    module = define(framework, sgd(framework), PLAIN | more, schedule=schedule)
    rates = 0.1 * np.array(expected) / 8
    weights = {n: INIT[n] - (rows.T * rates).T.cumsum(0) for n, rows in GRADS.items()}
    assert_close(linear_run(module, framework, INIT, None, 10).follow(GRADS), weights, 2e-6)
    check_resuming(lambda: linear_run(module, framework, INIT, None, 20), tmp_path)


@every_framework
def test_a_schedule_that_returns_no_fraction_is_named(framework):
    module = define(framework, sgd(framework), PLAIN, schedule=lambda step, h: 1 - step)
    with pytest.raises(InputError, match="returned -1 at step 2"):
        linear_run(module, framework, INIT, None).follow(GRADS)


@every_framework
def test_the_learning_rate_is_never_zero_and_the_factory_knows_the_length(framework):
    import optax
    from schedulefree import ScheduleFreeWrapper

    def make(model_or_rate, h):
        assert h.step_hint == 10
        if framework == "jax":
            return optax.contrib.prodigy(model_or_rate)
        return ScheduleFreeWrapper(sgd(framework)(model_or_rate, h))

    history = linear_run(define(framework, make, PLAIN), framework, INIT, None, 10).follow(GRADS)
    assert all(np.isfinite(rows).all() and (rows[-1] != rows[0]).any() for rows in history.values())


def test_a_list_of_optimizers_equals_each_alone(tmp_path):
    import torch

    def muon(model, h):
        return torch.optim.Muon([model.weights["a"]], h.learning_rate)

    def adamw(model, h):
        return torch.optim.AdamW([model.weights["b"]], h.learning_rate / 10)

    def start(make=lambda model, h: [muon(model, h), adamw(model, h)]):
        return linear_run(define("pytorch", make, PLAIN), "pytorch", INIT, None)

    alone = {"a": start(muon).follow(GRADS)["a"], "b": start(adamw).follow(GRADS)["b"]}
    assert_close(start().follow(GRADS), alone, 0)
    check_resuming(start, tmp_path)
    with pytest.raises(InputError, match="cannot be one of a list"):
        start(lambda model, h: [muon(model, h), torch.optim.LBFGS([model.weights["b"]])])
    with pytest.raises(ValueError, match=r"h\.split_parameters"):
        start(lambda model, h: torch.optim.Muon(model.parameters()))


def test_an_optional_closure_comes_after_a_first_gradient_and_its_absence_is_named():
    import torch

    class ExtraGradient(torch.optim.SGD):
        def step(self, closure=None):
            params = self.param_groups[0]["params"]
            before = [param.detach().clone() for param in params]
            super().step()
            closure()
            for param, weights in zip(params, before, strict=True):
                param.data.copy_(weights)
            super().step()

    def start(**options):
        def make(model, h):
            return ExtraGradient(model.parameters(), h.learning_rate)

        module = define("pytorch", make, CONSTANT, schedule="constant", **options)
        return linear_run(module, "pytorch", INIT, None)

    run = start(closure=True)
    run.workload.points = []
    moved = {name: INIT[name] - 0.1 * GRADS[name][0] for name in INIT}
    history = run.follow({name: rows[:1] for name, rows in GRADS.items()})
    assert len(run.workload.points) == 2
    assert_close(run.workload.points[1], moved, 1e-6)
    assert_close({name: rows[0] for name, rows in history.items()}, moved, 1e-6)
    with pytest.raises(TypeError, match="pass closure=True"):
        start().follow(GRADS)


def test_gradients_can_be_differentiated_and_the_option_is_named():
    import torch

    class Newton(torch.optim.SGD):
        def step(self):
            (weights,) = self.param_groups[0]["params"]
            rows = [torch.autograd.grad(g, weights, retain_graph=True)[0] for g in weights.grad]
            weights.data -= torch.linalg.pinv(torch.stack(rows), rtol=1e-4) @ weights.grad.detach()

    def start(**options):
        module = define(
            "pytorch", lambda model, h: Newton([model.weights["out"]]), CONSTANT, **options
        )
        return regression(module, "pytorch")

    run = start(create_graph=True)
    run.step(BATCH)
    # The loss is quadratic in the last layer, so one step of Newton's method solves it.
    outputs, _ = run.workload.model_fn(run.params, run.workload.place(BATCH), False)
    np.testing.assert_allclose(outputs.detach(), BATCH["targets"], atol=1e-3)
    with pytest.raises(RuntimeError, match="pass create_graph=True"):
        start().step(BATCH)


@pytest.mark.parametrize("name", ["polyak", "lbfgs", "sophia", "sam", "lookahead"])
def test_optax_transformations_equal_a_bare_loop(name):
    import jax
    import optax

    def make(rate, h=None):
        ascent = optax.chain(optax.contrib.normalize(), optax.sgd(0.05))
        return {
            "polyak": lambda: optax.polyak_sgd(scaling=rate),
            "lbfgs": optax.lbfgs,
            "sophia": lambda: optax.contrib.sophia(rate),
            "sam": lambda: optax.contrib.sam(optax.sgd(rate), ascent, opaque_mode=True),
            "lookahead": lambda: optax.lookahead(optax.sgd(rate), 2, 0.5),
        }[name]()

    def loss(params):
        hidden = INPUTS @ params["in"]
        hidden = (hidden - hidden.mean(0)) / (hidden.var(0) + 1e-5) ** 0.5
        return ((hidden @ params["out"] - BATCH["targets"]) ** 2).mean()

    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(loss)(getattr(params, "fast", params))
        extra = {
            "polyak": {"value": value},
            "lbfgs": {"value": value, "grad": grad, "value_fn": loss},
            "sophia": {"obj_fn": loss},
            "sam": {"grad_fn": lambda point, _: jax.grad(loss)(point)},
        }.get(name, {})
        updates, state = make(0.1).update(grad, state, params, **extra)
        return optax.apply_updates(params, updates), state

    params = optax.LookaheadParams.init_synced(REGRESSION) if name == "lookahead" else REGRESSION
    state = make(0.1).init(params)
    run = regression(define("jax", make, CONSTANT, schedule="constant"), "jax")
    for _ in range(3):
        params, state = step(params, state)
        run.step(BATCH)
        assert_close(run.weights(), getattr(params, "slow", params), 1e-4)


@every_framework
def test_averaged_weights_get_batch_norm_statistics_of_their_own(framework):
    import optax
    from schedulefree import AdamWScheduleFree

    def make(model_or_rate, h):
        if framework == "jax":
            return optax.contrib.schedule_free_adamw(model_or_rate)
        return AdamWScheduleFree(model_or_rate.parameters(), h.learning_rate)

    module = define(framework, make, CONSTANT, schedule="constant")
    run, average, expected = regression(module, framework), REGRESSION, 0
    for step in range(7):
        if step % 3 == 0:
            expected = 0.9 * expected + 0.1 * (INPUTS @ average["in"]).mean(0)
        run.step(BATCH)
        average = run.weights()
    np.testing.assert_allclose(run.workload.running_mean(run), expected, atol=1e-6)


@every_framework
def test_a_cells_options_are_part_of_its_identity(framework):
    variants = [{}, {"schedule": "wsd"}, {"schedule": halved_late}, {"schedule": lambda *_: 1}]
    variants += [{"closure": True}, {"create_graph": True}] if framework == "pytorch" else []
    made = [define(framework, sgd(framework), PLAIN, **options) for options in variants]
    made.append(define(framework, lambda *_: None, PLAIN))
    assert len({InlineSubmission.of(each).code.source_hash for each in made}) == len(made)


# Dense and attention matrices, without embeddings and the last layer.
HIDDEN_ENTRIES = {
    "criteo1tb_mini": 80_448,
    "fastmri_mini": 0,
    "finewebedu_lm_mini": 46_080,
    "imagenet_resnet_mini": 0,
    "imagenet_vit_mini": 25_600,
    "librispeech_conformer_mini": 24_768,
    "librispeech_deepspeech_mini": 15_552,
    "mnist_mini": 784 * 128,
    "ogbg_mini": 52_416,
    "wmt_mini": 81_920,
}


@pytest.mark.parametrize(
    ("name", "framework"),
    minis_and_frameworks(lambda name, framework: framework == "pytorch" or name == "mnist_mini"),
)
def test_hidden_matrices_are_the_same_in_both_frameworks(name, framework):
    import jax
    import optax
    import torch

    found = []

    def make(model_or_rate, h):
        if framework == "jax":
            labels = jax.tree.leaves(h.label_parameters(params))
            pairs = zip(jax.tree.leaves(params), labels, strict=True)
            found.extend(leaf.size for leaf, label in pairs if label == "hidden")
            return optax.sgd(model_or_rate)
        hidden, others = h.split_parameters(model_or_rate)
        assert len(hidden) + len(others) == len(list(params.parameters()))
        found.extend(param.numel() for param in hidden)
        return [*([torch.optim.Muon(hidden)] if hidden else []), torch.optim.AdamW(others)]

    workload = make_workload(name, framework)
    if framework == "jax":
        params, state = jax.eval_shape(workload.init_model_fn, key(workload))
        params = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), params)
    else:
        params, state = workload.init_model_fn(key(workload))
    define(framework, make, CONSTANT).init_optimizer_state(workload, params, state, None, None)
    assert sum(found) == HIDDEN_ENTRIES[name]
