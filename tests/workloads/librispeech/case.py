"""The speech references are of a reduced model, and list only the full size's PyTorch names."""

import functools
import json
import re
import types

import numpy as np

from algorithmic_efficiency.metrics.word_errors import greedy_decode
from algorithmic_efficiency.workloads._librispeech.workload import Noise
from tests.harness import key, make_workload
from tests.support import GOLDEN
from tests.workloads import reference
from tests.workloads.reference import EVAL, TRAIN

_OPTIONS = {
    "encoder_dim": "width",
    "num_attention_heads": "heads",
    "num_encoder_layers": "blocks",
    "num_lstm_layers": "lstm_layers",
    "num_ffn_layers": "dense_layers",
}


def stand_in(audio, lengths, vocab_size=1024):
    """Prepared data with these rows of audio in every split, and a few labels for each."""
    rows, width = audio.shape
    table = json.dumps([("", "")] * 3 + [(f"W{i}", f" W{i}") for i in range(3, vocab_size)])
    arrays = {
        "audio": audio.astype(np.int16).ravel(),
        "audio_spans": np.stack([np.arange(rows) * width, lengths], axis=1),
        "labels": np.array([*range(3, 3 + rows + 2), 2], np.uint16),
        "labels_spans": np.stack([np.arange(rows), np.full(rows, 4)], axis=1),
        "table": np.frombuffer(table.encode(), np.uint8),
    }
    return types.SimpleNamespace(array=lambda name: arrays[name.rpartition("/")[2]])


class Case(reference.Case):
    # Replacements that turn a Flax path into a PyTorch name, in order.
    renamed = ()

    def __init__(self, name, framework, backend=None):
        self.name, self.framework, self.is_jax = name, framework, framework == "jax"
        self.facts = json.loads((GOLDEN / "workloads" / f"{name}.json").read_text())
        self.arrays = dict(np.load(GOLDEN / "workloads" / f"{name}.npz"))
        config, given = dict(self.facts["config"]), self.arrays
        self.lengths = (1 - given["input/input_paddings"]).sum(axis=1).astype(int)
        prepared = stand_in(given["input/inputs"], self.lengths, config.pop("vocab_size"))
        options = {_OPTIONS[option]: value for option, value in config.items()}
        # The references' training pass has neither SpecAugment nor dropout.
        options |= {"time_masks": 0, "frequency_masks": 0}
        self.workload = make_workload(
            name, framework, prepared, backend, audio_samples=12_160, labels=8, **options
        )
        self.host_batch = {
            "inputs": (given["input/inputs"], given["input/input_paddings"]),
            "targets": (given["input/targets"].astype(np.float32), given["input/target_paddings"]),
        }
        self.real = given["logit_paddings"] == 0
        self.workload.default_dropout_rate = 0.0
        self.load_reference_weights()

    @functools.cached_property
    def batch(self):
        return self.workload.backend.place(self.host_batch)

    def load_reference_weights(self):
        leaves = self.reference_leaves()
        if self.is_jax:
            from flax import traverse_util

            self.params = traverse_util.unflatten_dict(leaves, sep="/")
            statistics = self.params.pop("batch_stats", None)
            self.state = statistics and {"batch_stats": statistics}
            return
        import torch

        self.params, self.state = self.workload.init_model_fn(key(self.workload))
        module = getattr(self.params, "module", self.params)
        module.load_state_dict({k: torch.tensor(v) for k, v in self.for_pytorch(leaves).items()})

    def for_pytorch(self, leaves):
        """Flax's leaves under PyTorch's names. Those of one name are stacked as listed here."""
        stacked = ("query", "key", "value", "ii", "if", "ig", "io", "hi", "hf", "hg", "ho")
        places = {layer: place for place, layer in enumerate(stacked)}
        found = {}
        for path in sorted(leaves, key=lambda path: places.get(path.split("/")[-2], 0)):
            name, leaf = path.removeprefix("batch_stats/"), leaves[path]
            for pattern, replacement in (*self.renamed, (r"/(mean|var)$", r"/running_\1")):
                name = re.sub(pattern, replacement, name)
            if not path.endswith("kernel"):
                layout = "flatten"
            elif leaf.ndim == 3 and "Attention" in path:
                layout = "heads_out" if "/out/" in path else "heads_in"
            else:
                layout = "conv" if leaf.ndim == 4 else "transpose"
            name = name if layout == "conv" else name.replace("/kernel", "/weight")
            found.setdefault(name.replace("/", "."), []).append(reference.LAYOUTS[layout](leaf))
        return {name: np.concatenate(parts) for name, parts in found.items()}

    def compiled(self, function):
        """For a single call, which is quicker than optimising the machine code for it."""
        if not self.is_jax:
            return function
        import jax

        return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})

    def forward(self, mode, update_batch_norm):
        def call(params, batch, state):
            return self.workload.model_fn(
                params, batch, state, mode, key(self.workload), update_batch_norm
            )

        return self.compiled(call)(self.params, self.batch, self.state)

    def compare_frames(self, outputs, name):
        logits, paddings = self.workload.backend.to_host(outputs)
        np.testing.assert_array_equal(paddings, self.arrays["logit_paddings"])
        wanted = self.arrays[name][self.real]
        np.testing.assert_allclose(logits[self.real], wanted, **self.facts["tolerance"])

    def statistics(self, state):
        """The running statistics and the reference's updated ones, under the same names."""
        prefix = "train_batch_stats/"
        wanted = {k.removeprefix("train_"): v for k, v in self.arrays.items() if prefix in k}
        if self.is_jax:
            return self.by_path(state or {}), wanted
        buffers = getattr(self.params, "module", self.params).named_buffers()
        got = {name: buffer.cpu().numpy().copy() for name, buffer in buffers if "running" in name}
        return got, self.for_pytorch(wanted)

    def gradients(self, batch):
        """Of a training pass's summed loss, under PyTorch's names."""

        def loss(params):
            rng = key(self.workload)
            outputs, _ = self.workload.model_fn(params, batch, self.state, TRAIN, rng, False)
            return self.workload.loss_fn(batch["targets"], outputs)["summed"]

        if self.is_jax:
            import jax

            return self.for_pytorch(self.by_path(self.compiled(jax.grad(loss))(self.params)))
        self.params.zero_grad()
        loss(self.params).backward()
        named = getattr(self.params, "module", self.params).named_parameters()
        return {name: parameter.grad.cpu().numpy().copy() for name, parameter in named}

    def check_logits_and_losses(self):
        outputs, _ = self.forward(EVAL, False)
        self.compare_frames(outputs, "logits")
        losses = self.compiled(self.workload.loss_fn)(self.batch["targets"], outputs, None, 0.1)
        self.check(losses["summed"], "loss_summed_smoothed")
        self.check(losses["per_example"], "loss_per_example")
        self.check(losses["n_valid_examples"], "n_valid_examples")

    def check_training_pass_and_batch_norm(self):
        before, _ = self.statistics(self.state)
        outputs, state = self.forward(TRAIN, False)
        self.compare_frames(outputs, "train_logits")
        np.testing.assert_equal(self.statistics(state)[0], before)
        outputs, state = self.forward(TRAIN, True)
        self.compare_frames(outputs, "train_logits")
        got, wanted = self.statistics(state)
        assert got.keys() == wanted.keys()
        for name in wanted:
            # An update is a thousandth of the batch's value, so this is tighter than the logits'.
            np.testing.assert_allclose(got[name], wanted[name], rtol=0, atol=1e-6, err_msg=name)
        self.load_reference_weights()

    def check_metrics(self):
        outputs = self.workload.eval_outputs(self.params, self.state, self.batch)
        outputs = self.workload.backend.to_host(outputs)
        self.check(outputs["loss"], "loss_per_example")
        rows = zip(self.arrays["decoded"], self.arrays["decoded_paddings"], strict=True)
        wanted = [ids[paddings == 0] for ids, paddings in rows]
        np.testing.assert_equal(greedy_decode(*outputs["best"]), wanted)

    def check_parameter_names_shapes_order_and_types(self):
        assert self.initial
        full = make_workload(
            self.name, self.framework, stand_in(self.arrays["input/inputs"], self.lengths)
        )
        if self.is_jax:
            import jax
            from flax import traverse_util

            def init(key, inputs):
                return full.build_model().init(key, inputs, Noise())["params"]

            leaves = jax.tree.leaves(jax.eval_shape(init, key(full), self.batch["inputs"]))
            trees = self.workload.param_shapes, self.workload.model_params_types
            shapes, kinds = (traverse_util.flatten_dict(tree, sep="/") for tree in trees)
            wanted = [{**e, "name": e["path"]} for e in self.facts["jax_leaves"] if e["type"]]
        else:
            leaves = list(full.init_model_fn(key(full))[0].parameters())
            shapes, kinds = full.param_shapes, full.model_params_types
            wanted = self.facts["torch_params"]
        got = [(name, list(shape.shape_tuple), kinds[name].name) for name, shape in shapes.items()]
        assert got == [(entry["name"], entry["shape"], entry["type"]) for entry in wanted]
        count = self.facts["full_size_param_count" + ("" if self.is_jax else "_torch")]
        assert sum(np.prod(leaf.shape) for leaf in leaves) == count

    def check_output_layer(self):
        assert self.initial
        found = set(filter(self.workload.is_output_params, self.workload.param_shapes))
        assert found == ({"Dense_0"} if self.is_jax else {"lin.weight", "lin.bias"})

    @functools.cached_property
    def initial(self):
        """Drawn on first use, which also tells the workload its parameters."""
        params, state = self.workload.init_model_fn(key(self.workload))
        if self.is_jax:
            return self.for_pytorch(self.by_path({**params, **(state or {})}))
        return self.workload.backend.to_host(params.state_dict())

    def check_initial_statistics(self):
        """The references have none, so this goes by the definition."""
        initial = self.initial
        for name, values in initial.items():
            if "lstm." in name:
                bound = (len(values) / 4) ** -0.5
                if "bias_hh" in name:
                    continue
                if "bias_ih" in name:
                    # The sum of two uniform draws.
                    values = values + initial[name.replace("_ih", "_hh")]
                    assert bound < np.abs(values).max() <= 2 * bound, name
                    continue
            elif values.ndim == 1:
                assert (values == name.endswith("running_var")).all(), name
                continue
            else:
                outputs = len(values) // (3 if "in_proj" in name else 1)
                bound = np.sqrt(6 / ((outputs + values.shape[1]) * values[0, 0].size))
            assert 0.9 * bound < np.abs(values).max() <= 1.0001 * bound, name
            assert abs(values.std() * 3**0.5 / bound - 1) < 2.5 / values.size**0.5, name

    def check_gradient_norms_even_with_nan_labels_under_the_mask(self):
        """The references have no gradients, so both frameworks are held to PyTorch's.

        What is under the mask here is a further row that is all padding.
        """
        plain = type(self)(self.name, "pytorch") if self.is_jax else self
        wanted = plain.gradients(plain.batch)
        got = self.gradients(self.workload.backend.place(self.with_filler_row()))
        assert_gradients_close(got, wanted)

    def with_filler_row(self):
        return {
            name: tuple(np.concatenate([array, np.ones_like(array[:1])]) for array in pair)
            for name, pair in self.host_batch.items()
        }


def assert_gradients_close(got, wanted):
    # Flax has no second LSTM bias, whose gradient is that of the first.
    for name in (name for name in wanted if "bias_hh" not in name):
        error = np.linalg.norm(got[name] - wanted[name])
        assert error <= 1e-3 * np.linalg.norm(wanted[name]) + 1e-4, name
