"""PyTorch training that is resumed at any step goes on exactly as unbroken training does."""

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


def save_and_restore(folder, state, change, template):
    """Calls `change` on the state between the start of the trial and the checkpoint."""
    checkpoints = Checkpoints(folder, make_backend("pytorch"))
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
