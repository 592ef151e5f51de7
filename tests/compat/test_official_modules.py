"""The official helper modules outside a run, and the pmap layout in this process."""

import json

import numpy as np
import pytest

from algorithmic_efficiency import halton, param_utils, random_utils, rules
from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.compat import current
from algorithmic_efficiency.data import streams
from algorithmic_efficiency.rules import search_space
from algorithmic_efficiency.spec import ParameterType
from tests.harness import MINIS, key, make_pipeline, make_workload, molecules
from tests.support import GOLDEN, python


def test_numpy_keys_are_the_official_ones(monkeypatch):
    monkeypatch.setattr(current, "framework", "pytorch")
    first = random_utils.PRNGKey(1996)
    assert first.dtype == np.int32 and first.tolist() == [512411578, 906572033]
    assert random_utils.split(first).tolist() == [[2110979236, 1243800045], [603389819, 139168035]]
    assert random_utils.fold_in(first, 5) == [2110979236, 5]
    assert random_utils.split([-3, 5], 4).shape == (4, 2)


def test_generate_search_gives_the_points_of_a_run(tmp_path):
    space = {name: {"min": 0, "max": 1, "scaling": "linear"} for name in "ab"}
    (tmp_path / "space.json").write_text(json.dumps(space))
    points = halton.generate_search(space, 3)
    assert [point._asdict() for point in points] == search_space.SearchSpace.read(
        tmp_path / "space.json"
    ).first_points(3)
    assert points[0] == pytest.approx((0.2739744372653363, 0.28612427728381884))
    assert halton.generate_search([{"a": 1}, {"a": "x"}], 5) == [(1,), ("x",)]


def test_parameter_names_say_what_they_are():
    workload = make_workload("ogbg_mini", "jax")
    import jax

    params, _ = jax.eval_shape(workload.init_model_fn, key(workload))
    shapes = param_utils.jax_param_shapes(params)
    types = param_utils.jax_param_types(shapes)
    assert (shapes, types) == (workload.param_shapes, workload.model_params_types)
    kinds = {
        "Dense": {"kernel": ParameterType.WEIGHT, "bias": ParameterType.BIAS},
        "LayerNorm": {
            "scale": ParameterType.LAYER_NORM_SCALE,
            "bias": ParameterType.LAYER_NORM_BIAS,
        },
    }
    embedding = {"kernel": ParameterType.EMBEDDING, "bias": ParameterType.BIAS}
    assert types == {
        name: embedding if "embed" in name else kinds[name.partition("_")[0]] for name in params
    }


@pytest.mark.parametrize("name", MINIS)
def test_a_mini_suits_the_counts_that_entries_derive(name):
    goal = rules.default_version(name).goals[name]
    inner_steps = np.ceil(goal.step_hint * goal.eval_period_s / goal.budget_s / 4)
    assert int(0.015 * goal.step_hint) > 0 and np.ceil(0.02 * goal.step_hint) % inner_steps


def test_batch_norm_updates_stop_and_resume():
    import torch

    from algorithmic_efficiency import pytorch_utils

    model = torch.nn.Sequential(torch.nn.BatchNorm1d(1))
    means = []
    for update in (False, False, True):
        model.apply(lambda module, on=update: pytorch_utils.update_batch_norm_fn(module, on))
        assert model(torch.tensor([[1.0], [3.0]])).sum().item() == pytest.approx(0, abs=1e-6)
        means.append(model[0].running_mean.item())
    assert means == pytest.approx([0, 0, 0.2])


@pytest.mark.slow
def test_pytorch_utils_serve_a_script_of_ones_own(tmp_path):
    from tests.harness import Ranks

    script = """
from algorithmic_efficiency.pytorch_utils import pytorch_init, pytorch_setup, sync_ddp_time
import torch.distributed as dist
use_ddp, rank, device, gpus = pytorch_setup()
pytorch_init(use_ddp, rank, None)
print("latest", sync_ddp_time(1e9 + dist.get_rank(), device))
dist.destroy_process_group()
"""
    with Ranks([["-c", script]] * 2) as ranks:
        assert ranks.wait() == [0, 0], ranks.outputs
        assert all("latest 1000000001.0" in output for output in ranks.outputs)


def test_stacked_shards_match_the_reference():
    from algorithmic_efficiency.compat.pmap import StackingPipeline

    arrays = np.load(GOLDEN / "workloads" / "ogbg_packing.npz")
    raw = {name[10:]: arrays[name] for name in arrays if name.startswith("molecules/")}
    pipeline = StackingPipeline(make_pipeline("ogbg", molecules(**raw)))
    cuts = streams.cut(pipeline, "train", np.arange(31), 4)
    shards = [pipeline.assemble_training(indices, 4, None) for indices in cuts]
    assert len(shards) // 2 == len(arrays["two_shards_stacked/nodes"])
    for number in range(len(shards) // 2):
        batch = streams.as_batch(pipeline, shards[2 * number :][:2])
        fields = {**batch.pop("inputs")._asdict(), **batch}
        assert fields.pop("globals") == {}
        for name, array in fields.items():
            expected = arrays[f"two_shards_stacked/{name}"][number]
            np.testing.assert_array_equal(array, expected.astype(array.dtype), name, strict=True)
    nesting.map_leaves(lambda leaf, path: np.testing.assert_equal(len(leaf), 1, path), shards[0])


TWO_DEVICES = """
import jax, jax.numpy as jnp, numpy as np, pytest
from algorithmic_efficiency import jax_sharding_utils
from algorithmic_efficiency.compat import pmap
from tests.harness import key, make_workload

plain = make_workload("mnist_mini", "jax")

class WithStatistics(type(plain)):
    def _init_model(self, rng):
        return super()._init_model(rng)[0], {"mean": jnp.zeros(3), "count": jnp.array(4)}

    def eval_outputs(self, params, model_state, batch):
        return params["Dense_1"]["bias"], model_state

stacking = pmap.StackingPipeline(plain.pipeline)
workload = pmap.with_device_axis(WithStatistics)(stacking, plain.goal, plain.backend)
params, state = workload.init_model_fn(key(workload))
workload.check_can_evaluate(params)
print("drifting", flush=True)
state["mean"] += np.array([[1.0], [2.0]])
params["Dense_1"]["bias"] += np.array([[5.0], [6.0]])
bias, seen = workload.eval_outputs(*workload.for_evaluation(params, state), None)
assert (bias.tolist(), seen["mean"].tolist(), seen["count"].item()) == ([5] * 10, [1.5] * 3, 4)
workload.check_can_evaluate(params)
workload.check_can_evaluate(params)
with pytest.raises(ValueError, match="Keep the leading device axis"):
    workload.check_can_evaluate(jax.tree.map(lambda leaf: leaf[0], params))

rows = jax_sharding_utils.shard_along_batch_dim({"x": np.arange(4)})["x"]
assert [shard.data.tolist() for shard in rows.addressable_shards] == [[0, 1], [2, 3]]
assert jax_sharding_utils.replicate(rows).is_fully_replicated
jax_sharding_utils.display_shard_info(rows)
"""


def test_pmap_evaluates_one_model_with_averaged_statistics():
    setup = "import logging, sys; logging.basicConfig(stream=sys.stdout)"
    output = python("-c", setup + TWO_DEVICES, env={"JAX_NUM_CPU_DEVICES": "2"}).stdout
    before, _, after = output.partition("drifting")
    assert "different weights" not in before and after.count("different weights") == 1
    assert after.count("replica 0") == 2
