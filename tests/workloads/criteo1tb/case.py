import itertools

import numpy as np

from tests.harness import key
from tests.workloads import reference


class Case(reference.Case):
    slow = tuple(f"criteo1tb_{name}-jax" for name in ("test", "embed_init", "layernorm"))

    def __init__(self, name, framework):
        sizes = {} if name == "criteo1tb_test" else {"vocab_size": 4096}
        super().__init__(name, framework, **sizes)
        # The official PyTorch types of the table and the norms are faults. JAX's are right.
        types = {leaf["path"]: leaf["type"] for leaf in self.parameter_leaves}
        for entry in self.facts["torch_params"]:
            entry["type"] = types[entry["jax_paths"][0]]

    def data(self):
        return blank_lines(), self.arrays["input/inputs"]

    def by_path(self, params, part=lambda parameter: parameter):
        found = super().by_path(params, part)
        if not self.is_jax:
            chunks = [part(chunk) for chunk in itertools.islice(params.parameters(), 4)]
            found["embedding_table"] = np.concatenate(self.workload.backend.to_host(chunks))
        return found

    def check_output_layer(self):
        entries = self.facts["torch_params"]
        names = {e["name"] for e in entries if e["jax_paths"][0].startswith("Dense_7/")}
        found = set(filter(self.workload.is_output_params, self.workload.param_shapes))
        assert found == ({"Dense_7"} if self.is_jax else names)

    def check_initial_statistics(self):
        # The output's bias is one draw of a unit normal, so the reference measured no deviation.
        (bias,) = (leaf for leaf in self.parameter_leaves if leaf["path"] == "Dense_7/bias")
        bias.update(init_mean=0, init_std=1)
        super().check_initial_statistics()
        assert self.initial["Dense_7/bias"] != 0
        assert self.initial["embedding_table"].min() >= 0
        # The top's kernels are normal without a cut-off.
        kernel = self.initial["Dense_4/kernel"]
        assert np.abs(kernel).max() > 3 * kernel.std()

    def kernel_bound(self, leaf):
        is_uniform = leaf["path"] < "Dense_3"
        return np.sqrt(2 / sum(leaf["shape"])) * (np.sqrt(3.0001) if is_uniform else 7)

    def check_labels_and_mask_may_be_columns(self):
        logits = self.workload.backend.place(self.arrays["logits"])
        labels, mask = (self.batch[name].reshape(-1, 1) for name in ("targets", "weights"))
        self.check(self.workload.loss_fn(labels, logits, mask)["per_example"], "loss_per_example")

    def check_dropout_acts_just_before_the_output_layer(self):
        """Only there is the mean over many masks the output without dropout."""
        batch = {"inputs": self.workload.backend.place(self.shard["inputs"][:1].repeat(400, 0))}
        logits, _ = self.workload.model_fn(
            self.params, batch, None, reference.TRAIN, key(self.workload), False, 0.5
        )
        logits = self.workload.backend.to_host(logits)
        assert logits.std() > 0.01
        assert abs(logits.mean() - self.arrays["logits"][0, 0]) < 4 * logits.std() / 20


def blank_lines(train=1, pieces=None):
    """Stands in for prepared data of any size. A line's first input is its number mod 1,000."""

    class Lines:
        def array(self, name):
            splits = [0, train, train + 95_000_000, train + 178_274_637]
            return np.array(splits if name == "split_offsets" else pieces or [0, train])

        def read_into(self, name, start, rows):
            if name == "inputs":
                rows[:, 0] = np.arange(start, start + len(rows)) % 1000

    return Lines()
