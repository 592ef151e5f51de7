"""Comparing a workload with its reference outputs."""

import functools
import json
import zlib

import numpy as np
import pytest

from algorithmic_efficiency import spec
from tests.harness import key, make_workload
from tests.support import GOLDEN

EVAL, TRAIN = spec.ForwardPassMode.EVAL, spec.ForwardPassMode.TRAIN
STATE = "batch_stats/"
LAYOUTS = {
    "same": lambda leaf: leaf,
    "flatten": np.ravel,
    "transpose": np.transpose,
    "conv": lambda leaf: leaf.transpose(3, 2, 0, 1),
    "conv_transpose": lambda leaf: leaf[::-1, ::-1].transpose(2, 3, 0, 1).copy(),
    "heads_in": lambda leaf: leaf.reshape(len(leaf), -1).T,
    "heads_out": lambda leaf: leaf.reshape(-1, leaf.shape[-1]).T,
    **{f"rows_quarter_{n}": lambda leaf, n=n: np.split(leaf, 4)[n] for n in range(4)},
}


class Case:
    """One workload in one framework, with the reference weights.

    tests/workloads/<base>/case.py subclasses it, and overrides what is particular to that workload.
    """

    # Names, and "<name>-<framework>", that are too large for the quick tests.
    slow = ()

    def data(self):
        """A stand-in for the prepared data, and the reference batch's `inputs`."""
        raise NotImplementedError

    def __init__(self, name, framework, **sizes):
        self.name = name
        self.facts = json.loads((GOLDEN / "workloads" / f"{name}.json").read_text())
        self.arrays = {
            name: array.astype(np.int64) if array.dtype == np.int32 else array
            for name, array in np.load(GOLDEN / "workloads" / f"{name}.npz").items()
        }
        leaves = self.facts["jax_leaves"]
        self.parameter_leaves = [leaf for leaf in leaves if not leaf["path"].startswith(STATE)]
        self.has_batch_norm = len(self.parameter_leaves) < len(leaves)
        prepared, inputs = self.data()
        self.shard = {
            "inputs": inputs,
            "targets": self.arrays["input/targets"],
            "weights": self.arrays["input/weights"] > 0,
        }
        self.is_jax = framework == "jax"
        self.workload = make_workload(name, framework, prepared, **sizes)
        self.batch = self.workload.place(self.shard)
        self.params, self.state = self.workload.init_model_fn(key(self.workload))
        self.initial = {path: leaf.copy() for path, leaf in self.by_path(self.params).items()}
        self.load_reference_weights()

    def reference_leaves(self):
        leaves = {}
        for leaf in self.facts["jax_leaves"]:
            random = np.random.RandomState(zlib.crc32(leaf["path"].encode()))
            normal = random.standard_normal(leaf["shape"]).astype(np.float32)
            leaves[leaf["path"]] = leaf["offset"] + leaf["scale"] * normal
        return leaves

    def load_reference_weights(self):
        leaves = self.reference_leaves()
        if self.is_jax:
            from flax import traverse_util

            self.params = traverse_util.unflatten_dict(leaves, sep="/")
            if self.has_batch_norm:
                self.state = {"batch_stats": self.params.pop("batch_stats")}
            return
        import torch

        values = {
            entry["name"]: np.concatenate(
                [LAYOUTS[entry["layout"]](leaves[path]) for path in entry["jax_paths"]]
            )
            for entry in self.facts["torch_params"]
        }
        values |= {name: leaves[path] for path, name in self.buffer_names().items()}
        values = {name: torch.tensor(value) for name, value in values.items()}
        missing, unexpected = self.params.load_state_dict(values, strict=False)
        assert not unexpected
        assert all(name.endswith("num_batches_tracked") for name in missing), missing

    def buffer_names(self):
        """From the Flax path of each running statistic to its name in PyTorch."""
        known = {leaf["path"] for leaf in self.facts["jax_leaves"]}
        return {
            path: f"{entry['name'].rpartition('.')[0]}.running_{kind}"
            for entry in self.facts["torch_params"]
            for kind in ("mean", "var")
            if (path := f"{STATE}{entry['jax_paths'][0].rpartition('/')[0]}/{kind}") in known
        }

    def running_statistics(self, state):
        """Copies, under their Flax paths. PyTorch has them in the module."""
        if self.is_jax:
            return self.by_path(state)
        buffers = dict(self.params.named_buffers())
        return {
            path: buffers[name].cpu().numpy().copy() for path, name in self.buffer_names().items()
        }

    def by_path(self, params, part=lambda parameter: parameter):
        """As NumPy arrays, under their Flax paths."""
        to_host = self.workload.backend.to_host
        if self.is_jax:
            from flax import traverse_util

            return to_host(traverse_util.flatten_dict(params, sep="/"))
        named = dict(params.named_parameters())
        found = {}
        for entry in self.facts["torch_params"]:
            paths, whole = entry["jax_paths"], to_host(part(named[entry["name"]]))
            found.update(zip(paths, np.split(whole, len(paths)), strict=True))
        return found

    def gradients(self, labels):
        # The reference's are of the function that is evaluated.
        options = {"use_running_average_bn": True} if self.has_batch_norm else {}

        def loss(params):
            logits, _ = self.workload.model_fn(
                params, self.batch, self.state, TRAIN, key(self.workload), False, 0.0, **options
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

    def check_logits_and_losses(self):
        logits = self.workload.eval_outputs(self.params, self.state, self.batch)
        self.check(logits, "logits")
        loss = functools.partial(
            self.workload.loss_fn, self.batch["targets"], logits, self.batch["weights"]
        )
        self.check(loss()["summed"], "loss_summed")
        self.check(loss()["per_example"], "loss_per_example")
        self.check(loss()["n_valid_examples"], "n_valid_examples")
        self.check(loss(label_smoothing=0.1)["summed"], "loss_summed_smoothed")

    def check_gradient_norms_even_with_nan_labels_under_the_mask(self):
        labels = self.shard["targets"]
        if labels.dtype.kind == "f":
            labels = np.where(self.shard["weights"], labels, np.nan)
        gradients = self.gradients(self.workload.backend.place(labels))
        norms = [np.linalg.norm(gradients[leaf["path"]]) for leaf in self.parameter_leaves]
        np.testing.assert_allclose(norms, self.arrays["grad_norms"], rtol=1e-2, atol=1e-4)

    def check_metrics(self):
        metrics = self.workload.pipeline.metrics("train")
        weights = self.shard["weights"]
        count = weights.reshape(len(weights), -1).any(axis=1).nonzero()[0].max() + 1
        for name, value in metrics.finalize(
            metrics.collect(self.arrays["logits"], self.shard, count)
        ).items():
            assert value == pytest.approx(self.arrays[name], rel=1e-6), name

    def check_parameter_names_shapes_order_and_types(self):
        shapes, types = self.workload.param_shapes, self.workload.model_params_types
        entries = self.facts["torch_params"]
        if self.is_jax:
            from flax import traverse_util

            shapes, types = (traverse_util.flatten_dict(tree, sep="/") for tree in (shapes, types))
            entries = [{**leaf, "name": leaf["path"]} for leaf in self.parameter_leaves]
        got = [(name, list(shape.shape_tuple), types[name].name) for name, shape in shapes.items()]
        assert got == [(entry["name"], entry["shape"], entry["type"]) for entry in entries]
        assert sum(leaf.size for leaf in self.initial.values()) == self.facts["num_params"]

    def check_output_layer(self):
        last = self.facts["torch_params"][-2:]
        expected = {e["jax_paths"][0].partition("/")[0] if self.is_jax else e["name"] for e in last}
        assert set(filter(self.workload.is_output_params, self.workload.param_shapes)) == expected

    def check_initial_statistics(self):
        for leaf in self.parameter_leaves:
            values = self.initial[leaf["path"]]
            # Five standard errors of the difference between two draws.
            noise = 5 * leaf["init_std"] * np.sqrt(2 / values.size)
            assert abs(values.mean() - leaf["init_mean"]) <= noise, leaf["path"]
            assert abs(values.std() - leaf["init_std"]) <= noise / np.sqrt(2), leaf["path"]
            if leaf["path"].endswith("kernel"):
                assert np.abs(values).max() <= self.kernel_bound(leaf), leaf["path"]

    def kernel_bound(self, leaf):
        """The largest initial value. This is that of LeCun's normal, which is cut off."""
        return 2.0001 / 0.879625 / np.sqrt(np.prod(leaf["shape"][:-1]))
