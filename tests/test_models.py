"""Every workload that has reference outputs, in both frameworks, against them."""

import functools
import json
import zlib

import numpy as np
import pytest

from algorithmic_efficiency import registry, spec
from tests.harness import FRAMEWORKS, MINIS, InMemory, key, make_workload, molecules
from tests.support import GOLDEN

OFFICIAL = [
    name
    for name, facts in registry.workloads().items()
    if not facts.bundled_data and not facts.custom_goal
]
EVAL, TRAIN = spec.ForwardPassMode.EVAL, spec.ForwardPassMode.TRAIN
LAYOUTS = {"same": lambda leaf: leaf, "transpose": np.transpose}


def _ogbg_inputs(arrays):
    packing = np.load(GOLDEN / "workloads" / "ogbg_packing.npz")
    raw = {name[10:]: packing[name] for name in packing if name.startswith("molecules/")}
    graphs_tuple = registry.workload_module(registry.workload("ogbg"), "data").GraphsTuple
    fields = {name: arrays.get(f"input/{name}", {}) for name in graphs_tuple._fields}
    return molecules(**raw), graphs_tuple(**fields)


def _mnist_inputs(arrays):
    images = {"images": np.zeros((1, 28, 28), np.uint8), "labels": np.zeros(1, np.uint8)}
    return InMemory(images), arrays["input/inputs"]


INPUTS = {"ogbg": _ogbg_inputs, "mnist": _mnist_inputs}


class Case:
    def __init__(self, name, framework):
        self.facts = json.loads((GOLDEN / "workloads" / f"{name}.json").read_text())
        self.arrays = {
            name: array.astype(np.int64) if array.dtype == np.int32 else array
            for name, array in np.load(GOLDEN / "workloads" / f"{name}.npz").items()
        }
        prepared, inputs = INPUTS[registry.workload(name).base](self.arrays)
        self.shard = {
            "inputs": inputs,
            "targets": self.arrays["input/targets"],
            "weights": self.arrays["input/weights"] > 0,
        }
        self.is_jax = framework == "jax"
        self.workload = make_workload(name, framework, prepared)
        self.batch = self.workload.place(self.shard)
        self.params, _ = self.workload.init_model_fn(key(self.workload))
        self.initial = {path: leaf.copy() for path, leaf in self.by_path(self.params).items()}
        self._load_reference_weights()

    def _load_reference_weights(self):
        leaves = {}
        for leaf in self.facts["jax_leaves"]:
            random = np.random.RandomState(zlib.crc32(leaf["path"].encode()))
            normal = random.standard_normal(leaf["shape"]).astype(np.float32)
            leaves[leaf["path"]] = leaf["offset"] + leaf["scale"] * normal
        if self.is_jax:
            from flax import traverse_util

            self.params = traverse_util.unflatten_dict(leaves, sep="/")
            return
        import torch

        self.params.load_state_dict(
            {
                entry["name"]: torch.tensor(LAYOUTS[entry["layout"]](leaves[entry["jax_paths"][0]]))
                for entry in self.facts["torch_params"]
            }
        )

    def by_path(self, params, part=lambda parameter: parameter):
        """As NumPy arrays, under their Flax paths."""
        to_host = self.workload.backend.to_host
        if self.is_jax:
            from flax import traverse_util

            return to_host(traverse_util.flatten_dict(params, sep="/"))
        named = dict(params.named_parameters())
        entries = self.facts["torch_params"]
        return to_host({entry["jax_paths"][0]: part(named[entry["name"]]) for entry in entries})

    def gradients(self, labels):
        def loss(params):
            logits, _ = self.workload.model_fn(
                params, self.batch, None, TRAIN, key(self.workload), False, dropout_rate=0.0
            )
            return self.workload.loss_fn(labels, logits, self.batch["weights"])["summed"]

        if self.is_jax:
            import jax

            return self.by_path(jax.jit(jax.grad(loss))(self.params))
        self.params.zero_grad()
        loss(self.params).backward()
        return self.by_path(self.params, lambda parameter: parameter.grad)

    def check(self, got, name):
        got = self.workload.backend.to_host(got)
        np.testing.assert_allclose(got, self.arrays[name], **self.facts["tolerance"], err_msg=name)


@pytest.fixture(
    scope="module",
    params=[(name, framework) for name in OFFICIAL for framework in FRAMEWORKS],
    ids="-".join,
)
def case(request):
    return Case(*request.param)


def test_logits_and_losses(case):
    logits = case.workload.eval_outputs(case.params, None, case.batch)
    case.check(logits, "logits")
    loss = functools.partial(
        case.workload.loss_fn, case.batch["targets"], logits, case.batch["weights"]
    )
    case.check(loss()["summed"], "loss_summed")
    case.check(loss()["per_example"], "loss_per_example")
    case.check(loss()["n_valid_examples"], "n_valid_examples")
    case.check(loss(label_smoothing=0.1)["summed"], "loss_summed_smoothed")


def test_gradient_norms_even_with_nan_labels_under_the_mask(case):
    labels = case.shard["targets"]
    if labels.dtype.kind == "f":
        labels = np.where(case.shard["weights"], labels, np.nan)
    gradients = case.gradients(case.workload.backend.place(labels))
    norms = [np.linalg.norm(gradients[leaf["path"]]) for leaf in case.facts["jax_leaves"]]
    np.testing.assert_allclose(norms, case.arrays["grad_norms"], rtol=1e-2, atol=1e-4)


def test_metrics(case):
    metrics = case.workload.pipeline.metrics("train")
    weights = case.shard["weights"]
    count = weights.reshape(len(weights), -1).any(axis=1).nonzero()[0].max() + 1
    for name, value in metrics.finalize(
        metrics.collect(case.arrays["logits"], case.shard, count)
    ).items():
        assert value == pytest.approx(case.arrays[name], rel=1e-6), name


def test_parameter_names_shapes_order_and_types(case):
    shapes, types = case.workload.param_shapes, case.workload.model_params_types
    entries = case.facts["torch_params"]
    if case.is_jax:
        from flax import traverse_util

        shapes, types = (traverse_util.flatten_dict(tree, sep="/") for tree in (shapes, types))
        entries = [{**leaf, "name": leaf["path"]} for leaf in case.facts["jax_leaves"]]
    got = [(name, list(shape.shape_tuple), types[name].name) for name, shape in shapes.items()]
    assert got == [(entry["name"], entry["shape"], entry["type"]) for entry in entries]
    assert sum(leaf.size for leaf in case.initial.values()) == case.facts["num_params"]


def test_output_layer(case):
    last = case.facts["torch_params"][-2:]
    expected = {e["jax_paths"][0].partition("/")[0] if case.is_jax else e["name"] for e in last}
    assert set(filter(case.workload.is_output_params, case.workload.param_shapes)) == expected


def test_initial_statistics(case):
    for leaf in case.facts["jax_leaves"]:
        values = case.initial[leaf["path"]]
        # Five standard errors of the difference between two draws.
        noise = 5 * leaf["init_std"] * np.sqrt(2 / values.size)
        assert abs(values.mean() - leaf["init_mean"]) <= noise, leaf["path"]
        assert abs(values.std() - leaf["init_std"]) <= noise / np.sqrt(2), leaf["path"]
        if leaf["path"].endswith("kernel"):
            assert np.abs(values).max() <= 2.0001 / 0.879625 / np.sqrt(leaf["shape"][0])


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", MINIS)
def test_dropout_comes_from_the_call_then_the_hyperparameter_then_the_default(name, framework):
    workload = make_workload(name, framework)
    batch = workload.place(workload.pipeline.assemble("train", np.arange(8), 16))

    def drops(params, **rate):
        train, _ = workload.model_fn(params, batch, None, TRAIN, key(workload), False, **rate)
        evaluated, _ = workload.model_fn(params, batch, None, EVAL, key(workload), False, **rate)
        return not np.array_equal(*workload.backend.to_host([train, evaluated]))

    has_dropout = workload.default_dropout_rate > 0
    params, _ = workload.init_model_fn(key(workload))
    assert drops(params) == has_dropout
    assert not drops(params, dropout_rate=0.0)
    params, _ = workload.init_model_fn(key(workload), dropout_rate=0.0)
    assert not drops(params)
    assert drops(params, dropout_rate=0.5) == has_dropout


@pytest.mark.parametrize("name", MINIS)
def test_jax_takes_traced_dropout_and_label_smoothing(name):
    import jax

    workload = make_workload(name, "jax")
    params, _ = workload.init_model_fn(key(workload))
    batch = workload.place(workload.pipeline.assemble("train", np.arange(8), 16))

    def loss(rate):
        logits, _ = workload.model_fn(params, batch, None, TRAIN, key(workload), False, rate)
        return workload.loss_fn(batch["targets"], logits, batch["weights"], rate)["summed"]

    assert jax.jit(loss)(0.25).item() == pytest.approx(jax.jit(lambda: loss(0.25))().item())
