"""Training that is resumed at any step goes on exactly as unbroken training does."""

import copy
import itertools
import json
import threading
import zipfile

import numpy as np
import pytest
import schedulefree
import torch
from torch import nn, optim

from algorithmic_efficiency.checkpoint.store import Checkpoints
from tests.harness import make_backend

STEPS = 6


def descend_through(make_view):
    """Gradient descent that writes through views of the weights, made at the first step."""

    class Descent(optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {})

        @torch.no_grad()
        def step(self, closure):
            closure()
            for p in self.param_groups[0]["params"]:
                if not self.state[p]:
                    self.state[p]["view"] = make_view(p.detach())
                view = self.state[p]["view"]
                view.sub_(make_view(p.grad.contiguous()), alpha=0.1)

    return Descent


class FlatBuffer(optim.Optimizer):
    """Moves all the weights into one buffer at the first step, and then updates only that."""

    def __init__(self, params):
        super().__init__(params, {})
        self.flat = None

    @torch.no_grad()
    def step(self, closure):
        closure()
        params = self.param_groups[0]["params"]
        if self.flat is None:
            self.flat = nn.utils.parameters_to_vector(params)
            nn.utils.vector_to_parameters(self.flat, params)
        self.flat -= 0.1 * nn.utils.parameters_to_vector(p.grad for p in params)


class SharedMomentum(optim.Optimizer):
    """Gains a momentum buffer, with views of it that come before it in the state."""

    def __init__(self, params):
        super().__init__(params, {})

    @torch.no_grad()
    def step(self, closure):
        closure()
        params = self.param_groups[0]["params"]
        if not self.state:
            self.decay = torch.full((1,), 0.9)
            self.buffer = torch.zeros(sum(p.numel() for p in params))
            self.decays = self.decay.expand_as(self.buffer)
            for p, part in zip(params, self.buffer.split([p.numel() for p in params]), strict=True):
                self.state[p]["momentum"] = part.view_as(p)
        self.decay *= 0.9
        self.buffer *= self.decays
        for p in params:
            p -= 0.1 * self.state[p]["momentum"].add_(p.grad)


class Cooling:
    """Its state_dict leaves `factor` out."""

    def __init__(self):
        self.calls, self.factor = 0, 1.0

    def __call__(self):
        self.calls += 1
        self.factor *= 0.8
        return self.factor / self.calls

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, saved):
        self.calls = saved["calls"]


class CoolingModule(nn.Module):
    factor = 1.0

    def forward(self):
        self.factor *= 0.8
        return self.factor


def descend_at(make_rate, from_the_start=True):
    class Descent(optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {})
            self.rate = make_rate() if from_the_start else None

        @torch.no_grad()
        def step(self, closure):
            closure()
            self.rate = self.rate or make_rate()
            rate = self.rate()
            for p in self.param_groups[0]["params"]:
                p -= rate * p.grad

    return Descent


class MomentumOnParameters(optim.SGD):
    def step(self, closure):
        closure()
        for p in self.param_groups[0]["params"]:
            p.grad = p.velocity = 0.9 * getattr(p, "velocity", 0) + p.grad
        super().step()


def alone(optimizer, **settings):
    return lambda model: {"optimizer": optimizer(model.parameters(), **settings)}


def scheduled(make_scheduler):
    def make(model):
        optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        return {"optimizer": optimizer, "scheduler": make_scheduler(optimizer)}

    return make


def warm_up_then_cosine(optimizer):
    phases = [
        optim.lr_scheduler.LinearLR(optimizer, total_iters=3),
        optim.lr_scheduler.CosineAnnealingLR(optimizer, 5),
    ]
    return optim.lr_scheduler.SequentialLR(optimizer, phases, [3])


def wrapped(wrapper):
    return lambda model: {
        "optimizer": wrapper(optim.SGD(model.parameters(), 0.1, 0.5), momentum=0.9)
    }


def averaged(model):
    return alone(optim.Adam)(model) | {"average": optim.swa_utils.AveragedModel(model)}


TORCH_OPTIMIZERS = (
    *("ASGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "LBFGS", "NAdam"),
    *("RAdam", "RMSprop", "Rprop"),
)
SCHEDULE_FREE = ("AdamWScheduleFree", "RAdamScheduleFree", "SGDScheduleFree")
SETUPS = {
    **{name: alone(getattr(optim, name), lr=0.05) for name in TORCH_OPTIMIZERS},
    **{name: alone(getattr(schedulefree, name), lr=0.05) for name in SCHEDULE_FREE},
    "AdamWScheduleFreeClosure": alone(schedulefree.AdamWScheduleFreeClosure),
    "ScheduleFreeWrapper": wrapped(schedulefree.ScheduleFreeWrapper),
    "ScheduleFreeWrapperReference": wrapped(schedulefree.ScheduleFreeWrapperReference),
    "Muon": lambda model: {"optimizer": optim.Muon([model[0].weight, model[2].weight])},
    "AveragedModel": averaged,
    "OneCycleLR": scheduled(lambda o: optim.lr_scheduler.OneCycleLR(o, 0.1, total_steps=10)),
    "SequentialLR": scheduled(warm_up_then_cosine),
    "flat views": alone(descend_through(lambda tensor: tensor.view(-1))),
    "transposed views": alone(descend_through(lambda tensor: tensor.transpose(0, -1))),
    "strided slices": alone(descend_through(lambda tensor: tensor[..., 1::2])),
    "weights moved into one buffer": alone(FlatBuffer),
    "views of late state": alone(SharedMomentum),
    "partial state_dict": alone(descend_at(Cooling)),
    "late object with a state_dict": alone(descend_at(Cooling, from_the_start=False)),
    "attribute of a module": alone(descend_at(CoolingModule)),
    "attributes of parameters": alone(MomentumOnParameters, lr=0.1),
}


def initialize(setup):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    return {"params": model, **setup(model)}


def switch(state, mode):
    getattr(state["optimizer"], mode, lambda: None)()


def train(state, step):
    model, optimizer = state["params"], state["optimizer"]

    @torch.enable_grad()
    def closure():
        model.zero_grad()
        loss = (model((torch.arange(15.0) + step).reshape(5, 3).sin()) - 0.5).pow(2).mean()
        loss.backward()
        return loss

    switch(state, "train")
    optimizer.step(closure)
    if "scheduler" in state:
        state["scheduler"].step()
    if "average" in state:
        state["average"].update_parameters(model)
    # As before an evaluation. The other steps are saved in training mode, as at an interrupt.
    if step % 3 == 2:
        switch(state, "eval")


def weights(state):
    return copy.deepcopy(state.get("average", state["params"]).state_dict())


def save_and_restore(folder, state, change, template, framework="pytorch"):
    """Calls `change` on the state between the start of the trial and the checkpoint."""
    checkpoints = Checkpoints(folder, make_backend(framework))
    checkpoints.note_start(state, "tests")
    change(state)
    assert checkpoints.save(1, state)
    return checkpoints.restore(template, "tests")


@pytest.mark.parametrize("name", SETUPS)
def test_training_resumes_exactly_after_any_step(tmp_path, caplog, name):
    unbroken, resumed = initialize(SETUPS[name]), initialize(SETUPS[name])
    for step in range(STEPS):
        before = weights(unbroken)
        train(unbroken, step)
        template = initialize(SETUPS[name])
        resumed = save_and_restore(tmp_path, resumed, lambda s, n=step: train(s, n), template)
        torch.testing.assert_close(weights(resumed), weights(unbroken), rtol=0, atol=0)
    first_layer = next(key for key in before if key.endswith("0.weight"))
    assert not torch.equal(before[first_layer], weights(resumed)[first_layer])
    assert not caplog.text


def with_loss(make):
    """Marks a transformation whose `update` takes the loss as `value`."""
    return make, lambda value, grads, loss: {"value": value}


def with_line_search(make):
    return make, lambda value, grads, loss: {"value": value, "grad": grads, "value_fn": loss}


def plain(make):
    return make, lambda value, grads, loss: {}


OPTAX_OPTIMIZERS = (
    *("adabelief", "adadelta", "adafactor", "adagrad", "adam", "adamax", "adamw", "adan"),
    *("amsgrad", "fromage", "lamb", "lars", "lion", "nadamw", "novograd", "optimistic_adam_v2"),
    *("radam", "rmsprop", "rprop", "sm3", "yogi"),
)
OPTAX_CONTRIB = (
    *("acprop", "ademamix", "adopt", "cocob", "dadapt_adamw", "dog", "dowg", "galore", "madgrad"),
    *("muon", "prodigy", "schedule_free_adamw", "schedule_free_sgd"),
)
# Each gets the module optax, which only the tests that need it import.
OPTAX_SETUPS = {
    **{name: plain(lambda o, n=name: getattr(o, n)(0.05)) for name in OPTAX_OPTIMIZERS},
    **{name: plain(lambda o, n=name: getattr(o.contrib, n)(0.5)) for name in OPTAX_CONTRIB},
    "MultiSteps": plain(lambda o: o.MultiSteps(o.adam(0.05), 3)),
    "MultiSteps on a schedule": plain(lambda o: o.MultiSteps(o.sgd(0.05, 0.9), lambda n: n + 1)),
    "lookahead": plain(lambda o: o.lookahead(o.adam(0.05), 4, 0.5, reset_state=True)),
    "inject_hyperparams": plain(
        lambda o: o.inject_hyperparams(o.adamw)(o.cosine_decay_schedule(0.05, 10))
    ),
    "apply_if_finite": plain(lambda o: o.apply_if_finite(o.adam(0.05), 2)),
    "apply_every": plain(lambda o: o.chain(o.sgd(0.05), o.apply_every(3))),
    "ema": plain(lambda o: o.chain(o.sgd(0.05), o.ema(0.9))),
    "masked": plain(
        lambda o: o.chain(o.masked(o.trace(0.9), {"w": True, "b": False}), o.sgd(0.05))
    ),
    "partition": plain(lambda o: o.partition({0: o.adam(0.05), 1: o.lion(0.01)}, {"w": 0, "b": 1})),
    "named_chain": plain(lambda o: o.named_chain(("clip", o.clip(1)), ("adam", o.adam(0.05)))),
    "flatten": plain(lambda o: o.flatten(o.adam(0.05))),
    "conditionally_transform": plain(
        lambda o: o.chain(o.conditionally_transform(o.trace(0.9), lambda n: n % 2), o.sgd(0.05))
    ),
    "noisy_sgd": plain(lambda o: o.noisy_sgd(0.05, key=0)),
    "mechanize": plain(lambda o: o.contrib.mechanize(o.adam(1.0), s_init=0.1)),
    "sam": plain(lambda o: o.contrib.sam(o.adam(0.05), o.sgd(0.01), sync_period=3)),
    "momo_adam": with_loss(lambda o: o.contrib.momo_adam(0.05)),
    "polyak_sgd": with_loss(lambda o: o.polyak_sgd(0.05)),
    "reduce_on_plateau": with_loss(
        lambda o: o.chain(o.adam(0.05), o.contrib.reduce_on_plateau(0.5, 1, accumulation_size=2))
    ),
    "lbfgs": with_line_search(lambda o: o.lbfgs()),
    "sophia": (lambda o: o.contrib.sophia(0.05, update_interval=2), lambda v, g, f: {"obj_fn": f}),
}
QUICK_IN_OPTAX = ("inject_hyperparams",)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[] if n in QUICK_IN_OPTAX else [pytest.mark.slow])
        for n in OPTAX_SETUPS
    ],
)
def test_optax_resumes_exactly_after_any_step(tmp_path, caplog, name):
    import jax
    import jax.numpy as jnp
    import optax

    make, extra_arguments = OPTAX_SETUPS[name]

    def start():
        params = {"w": jnp.cos(jnp.arange(6.0)).reshape(3, 2), "b": jnp.ones(2)}
        params = optax.LookaheadParams.init_synced(params) if name == "lookahead" else params
        optimizer = make(optax)
        return {"params": params, "optimizer": optimizer, "state": optimizer.init(params)}

    def advance(state, step):
        def loss(params):
            inputs = np.sin(np.arange(15, dtype=np.float32) + step).reshape(5, 3)
            return jnp.mean((inputs @ params["w"] + params["b"] - 0.5) ** 2)

        params = state["params"]
        value, grads = jax.value_and_grad(loss)(getattr(params, "fast", params))
        if name == "apply_if_finite" and step in (2, 3):
            grads["b"] *= jnp.nan
        extra = extra_arguments(value, grads, loss)
        updates, state["state"] = state["optimizer"].update(grads, state["state"], params, **extra)
        state["params"] = optax.apply_updates(params, updates)

    def contents(state):
        leaves, structure = jax.tree.flatten((state["params"], state["state"]))
        return structure, [
            (str(jax.typeof(leaf)), jax.typeof(leaf).weak_type, bytes_of(leaf)) for leaf in leaves
        ]

    def bytes_of(leaf):
        is_key = jnp.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes()

    unbroken, resumed = start(), start()
    for step in range(STEPS):
        advance(unbroken, step)
        resumed = save_and_restore(
            tmp_path, resumed, lambda s, n=step: advance(s, n), start(), "jax"
        )
        assert contents(resumed) == contents(unbroken)
    first, last = (jax.tree.leaves(state["params"])[-1] for state in (start(), resumed))
    assert np.isfinite(last).all() and not np.array_equal(first, last)
    assert not caplog.text


class Countdown:
    """Has attributes that cannot be saved, and recreates them in load_state_dict."""

    def __init__(self):
        self.drawn, self.numbers, self.lock = 0, None, None

    def draw(self):
        self.numbers, self.lock = self.numbers or itertools.count(), threading.Lock()
        self.drawn += 1
        return next(self.numbers)

    def state_dict(self):
        return {"drawn": self.drawn}

    def load_state_dict(self, saved):
        self.numbers = itertools.count(saved["drawn"])


def test_attributes_that_cannot_be_saved_are_named_and_left_to_the_state_dict(tmp_path, caplog):
    state, template = {"x": Countdown()}, {"x": Countdown()}
    restored = save_and_restore(tmp_path, state, lambda state: state["x"].draw(), template)
    assert restored["x"].draw() == 1 and restored["x"].drawn == 2
    assert "x['.lock']" in caplog.text and "x['.numbers']" in caplog.text


@pytest.mark.parametrize("make", [lambda: torch.zeros(4), lambda: np.zeros(4)])
def test_a_numpy_view_is_reported(tmp_path, caplog, make):
    def add_view(state):
        state["view"] = np.asarray(state["x"])[1:]

    save_and_restore(tmp_path, {"x": make()}, add_view, {"x": make()})
    assert "The NumPy array view shares memory" in caplog.text


def test_a_view_that_the_checkpoint_does_not_place_is_reported(tmp_path, caplog):
    """Format 1 recorded that tensors share memory, but not where each lies in it."""
    weights = torch.arange(4.0)
    checkpoints = Checkpoints(tmp_path, make_backend("pytorch"))
    assert checkpoints.save(1, {"weights": weights, "tail": weights[2:]})
    (path,) = tmp_path.glob("*/*.zip")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    tree = json.loads(members["state.json"])
    for node in tree.values():
        del node["facts"]["view"]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"state.json": json.dumps(tree)}).items():
            archive.writestr(name, content)
    restored = checkpoints.restore({"weights": torch.zeros(4)}, "tests")
    assert restored["tail"].tolist() == [2, 3] and "tail was a view" in caplog.text
