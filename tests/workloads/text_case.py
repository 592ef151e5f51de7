"""What the cases of the two text workloads share. Their reference models are reduced in size."""

import functools
import json
import math

import numpy as np

from tests.harness import key, make_workload
from tests.support import GOLDEN
from tests.workloads import reference
from tests.workloads.reference import EVAL, LAYOUTS


class TextCase(reference.Case):
    vocab_size = None
    # The names that `is_output_params` accepts, in JAX and in PyTorch.
    output_names = ()
    embedding_path = None

    def prepared(self, vocab_size):
        raise NotImplementedError

    def sizes(self, config):
        """Our model options for the reference's."""
        raise NotImplementedError

    def sources(self, name):
        """The layout and the Flax paths of a PyTorch parameter."""
        raise NotImplementedError

    def initial_moments(self, leaf):
        """The mean and the standard deviation at the start."""
        raise NotImplementedError

    def __init__(self, name, framework):
        self.name, self.framework, self.is_jax = name, framework, framework == "jax"
        self.facts = json.loads((GOLDEN / "workloads" / f"{name}.json").read_text())
        self.arrays = dict(np.load(GOLDEN / "workloads" / f"{name}.npz"))
        self.parameter_leaves, self.has_batch_norm = self.facts["jax_leaves"], False
        config = self.facts["config"]
        prepared = self.prepared(config["vocab_size"])
        self.workload = make_workload(name, framework, prepared, **self.sizes(config))
        self.shard = self.group("input/")
        self.shard["weights"] = self.shard["weights"] > 0
        self.batch = self.workload.place(self.shard)
        self.params, self.state = self.workload.init_model_fn(key(self.workload))
        self.full_size_entries = self.facts["torch_params"]
        self.facts["torch_params"] = [
            dict(zip(("name", "layout", "jax_paths"), (name, *self.sources(name)), strict=True))
            for name in (() if self.is_jax else self.workload.param_shapes)
        ]
        self.initial = {path: leaf.copy() for path, leaf in self.by_path(self.params).items()}
        self.load_reference_weights()

    def group(self, prefix):
        return {
            name.removeprefix(prefix): array.astype(np.int64)
            for name, array in self.arrays.items()
            if name.startswith(prefix) and not name.endswith("logits")
        }

    def load_reference_weights(self):
        if self.is_jax:
            return super().load_reference_weights()
        import torch

        leaves, values = self.reference_leaves(), {}
        for entry in self.facts["torch_params"]:
            parts = [LAYOUTS[entry["layout"]](leaves[path]) for path in entry["jax_paths"]]
            values[entry["name"]] = torch.tensor(np.concatenate(parts) if parts[1:] else parts[0])
        return self.params.load_state_dict(values)

    def by_path(self, params, part=lambda parameter: parameter):
        if self.is_jax:
            return super().by_path(params)
        found, named = {}, dict(params.named_parameters())
        for entry in self.facts["torch_params"]:
            paths, whole = entry["jax_paths"], part(named[entry["name"]]).numpy(force=True)
            found.update(zip(paths, np.split(whole.ravel(), len(paths)), strict=True))
        return found

    @functools.cached_property
    def _forward(self):
        def forward(params, batch):
            return self.workload.model_fn(params, batch, None, EVAL, None, False)[0]

        if not self.is_jax:
            return forward
        import jax

        return jax.jit(forward)

    def compare_logits(self, batch, name, compared):
        logits = self._forward(self.params, batch)
        got = self.workload.backend.to_host(logits)
        assert np.isfinite(got).all()
        want = self.arrays[name]
        np.testing.assert_allclose(got[compared], want[compared], **self.facts["tolerance"])
        return logits

    def check_logits_and_losses(self):
        logits = self.compare_logits(self.batch, "logits", self.comparable(self.shard))
        loss = functools.partial(self.workload.loss_fn, self.batch["targets"], logits)
        masked = loss(self.batch["weights"])
        self.check(masked["summed"], "loss_summed")
        self.check(masked["per_example"], "loss_per_example")
        self.check(masked["n_valid_examples"], "n_valid_examples")
        self.check(loss(self.batch["weights"], 0.1)["summed"], "loss_summed_smoothed")
        assert loss()["n_valid_examples"] == self.shard["targets"].size

    def comparable(self, shard):
        return np.ones_like(shard["targets"], bool)

    def check_gradient_norms_even_with_nan_labels_under_the_mask(self):
        """The reference has no gradients, so these are checked against a finite difference."""
        gradients = self.gradients(self.batch["targets"])
        norms = {path: np.linalg.norm(gradient) for path, gradient in gradients.items()}
        assert len(norms) == len(self.parameter_leaves)
        assert all(0 < norm < math.inf for norm in norms.values()), norms
        path, step = self.embedding_path, 3e-3
        leaves, losses = self.reference_leaves(), []
        direction = gradients[path].reshape(leaves[path].shape) / norms[path]
        for sign in (1, -1, 0):
            moved = {**leaves, path: leaves[path] + sign * step * direction}
            self.reference_leaves = lambda moved=moved: moved
            self.load_reference_weights()
            logits = self._forward(self.params, self.batch)
            loss = self.workload.loss_fn(self.batch["targets"], logits, self.batch["weights"])
            losses.append(float(loss["summed"]))
        np.testing.assert_allclose((losses[0] - losses[1]) / (2 * step), norms[path], rtol=1e-2)

    def check_parameter_names_shapes_order_and_types(self):
        full = make_workload(self.name, self.framework, self.prepared(self.vocab_size))
        if self.is_jax:
            import jax
            from flax import traverse_util

            params, _ = jax.eval_shape(full.init_model_fn, key(full))
            count = sum(leaf.size for leaf in jax.tree.leaves(params))
            trees = self.workload.param_shapes, self.workload.model_params_types
            shapes, types = (traverse_util.flatten_dict(tree, sep="/") for tree in trees)
            entries = [{**leaf, "name": leaf["path"]} for leaf in self.parameter_leaves]
        else:
            import torch

            with torch.device("meta"):
                shapes = dict(full.build_model().named_parameters())
            count = sum(parameter.numel() for parameter in shapes.values())
            types, entries = {n: full.parameter_type(n) for n in shapes}, self.full_size_entries
        got = [
            (name, list(shape.shape_tuple if self.is_jax else shape.shape), types[name].name)
            for name, shape in shapes.items()
        ]
        assert got == [(entry["name"], entry["shape"], self.type_of(entry)) for entry in entries]
        assert count == self.facts["full_size_param_count"]

    def type_of(self, entry):
        return entry["type"]

    def check_output_layer(self):
        names = list(filter(self.workload.is_output_params, self.workload.param_shapes))
        assert names == [self.output_names[not self.is_jax]]

    def check_initial_statistics(self):
        for leaf in self.parameter_leaves:
            values, (mean, std) = self.initial[leaf["path"]], self.initial_moments(leaf)
            # Five standard errors.
            noise = 5 * std / np.sqrt(values.size) + 1e-6 * mean
            assert abs(values.mean() - mean) <= noise, leaf["path"]
            assert abs(values.std() - std) <= noise / np.sqrt(2), leaf["path"]
