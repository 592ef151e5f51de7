"""The four networks: their sizes, their parameters' roles, and what their outputs may depend on."""

import collections

import numpy as np
import pytest

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry
from tests.harness import LAPTOP, key, make_workload

NORM = "LAYER_NORM_SCALE", "LAYER_NORM_BIAS"
BLOCKS = {f"ATTENTION_{part}": 2 for part in ("Q", "K", "V", "OUT")} | dict.fromkeys(NORM, 5)
TYPES = {
    "lm_laptop": {**BLOCKS, "ATTENTION_BIAS": 6, "EMBEDDING": 2, "WEIGHT": 5, "BIAS": 5},
    "graph_laptop": {**dict.fromkeys(NORM, 3), "EMBEDDING": 1, "WEIGHT": 7, "BIAS": 7},
    "conv_laptop": {
        "CONV_WEIGHT": 9,
        "WEIGHT": 1,
        "BIAS": 10,
        "LAYER_NORM_SCALE": 3,
        "LAYER_NORM_BIAS": 3,
    },
    "vit_laptop": {**BLOCKS, "ATTENTION_BIAS": 6, "EMBEDDING": 1, "WEIGHT": 6, "BIAS": 6},
}
HIDDEN_MATRICES = {"lm_laptop": 12, "graph_laptop": 6, "conv_laptop": 1, "vit_laptop": 12}


def built(name, **options):
    workload = make_workload(name, "pytorch", **options)
    batch = workload.place(workload.pipeline.assemble("validation", np.arange(4), 4))
    return workload, workload.init_model_fn(key(workload))[0], batch


@pytest.mark.parametrize("name", LAPTOP)
def test_the_parameters_have_their_roles(name):
    from algorithmic_efficiency.submissions._shared import pytorch_user as helpers

    workload, model, _ = built(name)
    types = workload.model_params_types
    assert collections.Counter(kind.name for kind in types.values()) == TYPES[name]
    assert list(filter(workload.is_output_params, types)) == ["head.weight", "head.bias"]
    assert len(helpers.split_parameters(workload, model)[0]) == HIDDEN_MATRICES[name]


@pytest.mark.parametrize("name", LAPTOP)
def test_at_twice_the_width_every_parameter_learns_and_no_axis_exceeds_512(name):
    workload, model, batch = built(name, width=2 * registry.workload(name).model.width)
    workload.loss_fn(batch["targets"], model(batch["inputs"]))["summed"].backward()
    for parameter in model.parameters():
        assert max(parameter.shape) <= 512
        # Far above rounding error.
        assert parameter.grad.abs().max() > 1e-5


@pytest.mark.parametrize("name", LAPTOP)
def test_a_quarter_of_the_standard_length_is_whole(name):
    goal = registry.workload(name).custom_goal
    assert (goal.metric, goal.step_hint % 4) == ("loss", 0)


def test_a_width_that_the_heads_do_not_divide_is_refused():
    with pytest.raises(InputError, match="width=64 must be a multiple of heads=3"):
        built("vit_laptop", width=64)


def test_the_language_model_does_not_see_later_tokens():
    _, model, batch = built("lm_laptop")
    changed = batch["inputs"].clone()
    changed[:, 10] = (changed[:, 10] + 1) % 512
    moved = (model(changed) != model(batch["inputs"])).any(dim=-1)
    assert moved[:, 10:].all() and not moved[:, :10].any()


def test_the_graph_network_ignores_padding_and_the_order_of_atoms():
    import torch

    _, model, batch = built("graph_laptop")
    graphs = {name: part[:1] for name, part in batch["inputs"].items()}
    order = torch.arange(int((graphs["atoms"] > 0).sum())).flip(0)
    assert len(order) < graphs["atoms"].shape[1]
    other = {name: part[:, order] for name, part in graphs.items()}
    other |= {name: other[name][..., order] for name in ("bonds", "extra_orders")}
    torch.testing.assert_close(model(other), model(graphs))
