"""Optimizer state of any shape comes back whole, and loading it runs no code."""

import collections
import dataclasses
import enum
import json
import random
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algorithmic_efficiency.checkpoint.store import Checkpoints
from algorithmic_efficiency.errors import InputError
from tests.harness import make_backend

Moments = collections.namedtuple("Moments", "first count")
Phase = enum.Enum("Phase", "WARM COOL")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: object


def round_trip(folder, state, template, framework="pytorch"):
    checkpoints = Checkpoints(folder, make_backend(framework))
    assert checkpoints.save(1, {"state": state})
    return checkpoints.restore({"state": template}, "tests")["state"]


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
trees = st.recursive(
    scalars | st.sampled_from([*Phase, np.float32(0.1), np.arange(3), np.zeros((0, 2))]),
    lambda children: (
        st.lists(children, max_size=3)
        | st.tuples(children, children)
        | st.dictionaries(scalars | st.tuples(scalars), children, max_size=3)
        | st.builds(Moments, children, children)
        | st.builds(Frozen, children)
        | st.builds(collections.deque, st.lists(children, max_size=2), st.just(5))
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(state=trees, template=trees)
def test_plain_state_comes_back_over_any_template(tmp_path_factory, state, template):
    expected = repr(state)
    assert repr(round_trip(tmp_path_factory.mktemp("plain"), state, template)) == expected


def test_closures_generators_and_cycles(tmp_path):
    def make():
        count, history = 0, []

        def update():
            nonlocal count
            count += 1
            history.append(count)
            return count, list(history)

        state = {"update": update, "random": random.Random(0), "numpy": np.random.default_rng(0)}
        state["itself"] = state
        return state

    def use(state):
        return state["update"](), state["random"].random(), state["numpy"].random()

    state = make()
    use(state)
    restored = round_trip(tmp_path, state, make())
    assert use(restored) == use(state)
    assert restored["itself"] is restored


def test_torch_state_keeps_its_memory_dtypes_and_sharing(tmp_path):
    import torch

    def make(seed):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
        optimizer = torch.optim.AdamW(model.parameters())
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
        weight = model[0].weight.detach()
        return dict(model=model, optimizer=optimizer, schedule=schedule, row=weight[1], z=weight)  # noqa: C408

    def step(state):
        # No zero_grad: accumulated gradients are state too.
        state["model"](torch.arange(12.0).reshape(4, 3).sin()).pow(3).sum().backward()
        state["optimizer"].step()
        state["schedule"].step()
        return [tensor.tolist() for tensor in state["model"].state_dict().values()]

    state, template = make(0), make(1)
    step(state)
    state["z"] = state["z"] + 1
    state["optimizer"].state[state["model"][0].bias]["half"] = torch.tensor([0.1]).bfloat16()
    address = template["model"][0].weight.data_ptr()
    restored = round_trip(tmp_path, state, template)
    assert restored["model"][0].weight.data_ptr() == address
    assert restored["optimizer"].state[restored["model"][0].bias]["half"].dtype == torch.bfloat16
    assert step(restored) == step(state)
    assert torch.equal(restored["row"], restored["model"][0].weight[1])
    assert torch.equal(restored["z"], state["z"])


def test_jax_state_keeps_its_dtypes_and_nodes(tmp_path):
    import flax.struct
    import jax
    import jax.numpy as jnp
    import optax

    @flax.struct.dataclass
    class Node:
        value: jax.Array
        name: str = flax.struct.field(pytree_node=False)

    def make(seed):
        values = jnp.full(3, seed + 0.1, jnp.bfloat16)
        adam = optax.adam(1e-3)
        _, moments = adam.update(values, adam.init(values))
        return (
            moments,
            Node(values, "n"),
            jax.random.key(seed),
            jnp.asarray(seed / 3),
        ), adam.update

    restored = round_trip(tmp_path, make(1), make(0), "jax")
    assert repr(restored[0]) == repr(make(1)[0])
    assert callable(restored[1])


def test_state_that_cannot_be_saved_is_named(tmp_path, caplog):
    round_trip(tmp_path, {"rates": iter([1, 2])}, {"rates": iter([1, 2])})
    assert "state['rates']" in caplog.text


@pytest.mark.parametrize(
    "node",
    [
        {"kept": "os:system", "named": True},
        {"type": "subprocess:Popen", "id": 0, "items": []},
        {"type": "this:Anything", "id": 0, "items": []},
    ],
)
def test_a_file_cannot_choose_code_to_run(tmp_path, node):
    round_trip(tmp_path, 1, 1)
    (path,) = tmp_path.glob("*/*.zip")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("state.json", json.dumps({"state": node}))
    with pytest.raises(InputError, match="Cannot resume"):
        Checkpoints(tmp_path, make_backend("pytorch")).restore({"state": 1}, "tests")
    assert "this" not in sys.modules


def test_a_newer_format_is_refused_and_not_taken_for_damage(tmp_path):
    round_trip(tmp_path, 1, 1)
    (tmp_path / "checkpoint_1" / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="newer release"):
        Checkpoints(tmp_path, make_backend("pytorch")).restore({}, "tests")


def test_a_manifest_of_the_wrong_shape_counts_as_damage(tmp_path, caplog):
    checkpoints = Checkpoints(tmp_path, make_backend("pytorch"))
    assert checkpoints.save(1, {"x": 1}) and checkpoints.save(2, {"x": 2})
    (tmp_path / "checkpoint_2" / "manifest.json").write_text('{"format_version": 1, "files": "a"}')
    assert checkpoints.restore({}, "tests") == {"x": 1}
    assert "checkpoint_2 is damaged" in caplog.text and "$.files" in caplog.text


def test_pruning_keeps_the_newest_checkpoint_and_the_newest_evaluated_one(tmp_path):
    checkpoints = Checkpoints(tmp_path, make_backend("jax"), keep_all=False)

    def save(step, last_evaluation, pending=False):
        results = [(last_evaluation, {})]
        progress = {"global_step": step, "eval_results": results, "evaluation_pending": pending}
        assert checkpoints.save(step, {"params": {}, "progress": progress})
        return sorted(int(path.name.partition("_")[2]) for path in tmp_path.iterdir())

    assert save(1, 1) == [1]
    assert save(3, 1) == [1, 3]
    assert save(5, 1, pending=True) == [1, 5]
    assert save(5, 5) == [5]
