import json
import re

import numpy as np
import pytest

from tests.harness import InMemory
from tests.workloads.text_case import TextCase

PARTS = {
    "self_attn.in_proj": ("heads_in", ["A_0/query", "A_0/key", "A_0/value"]),
    "self_attn.out_proj": ("heads_out", ["A_0/out"]),
    "multihead_attn.q_proj": ("heads_in", ["A_1/query"]),
    "multihead_attn.kv_proj": ("heads_in", ["A_1/key", "A_1/value"]),
    "multihead_attn.out_proj": ("heads_out", ["A_1/out"]),
}


def sentence_pairs(vocab_size, inputs=((3, 2),), targets=((4, 2),)):
    """Prepared data in which the id N is the word wN."""
    table = [("", "") if i in (1, 2) else (f"w{i}", f" w{i}") for i in range(vocab_size)]
    return InMemory(
        {
            "vocabulary/table": np.frombuffer(json.dumps(table).encode(), np.uint8),
            "inputs": np.concatenate(inputs).astype(np.uint16),
            "targets": np.concatenate(targets).astype(np.uint16),
            "lengths": np.array([list(map(len, side)) for side in (inputs, targets)], np.uint16).T,
        }
    )


def assert_same_hypotheses(found, all_ids, all_scores):
    """The reference lists them worst first, and has large negative scores in empty places."""
    all_ids, all_scores = all_ids[:, ::-1], all_scores[:, ::-1]
    wanted = found.scores.shape[1]
    filled = all_scores[:, :wanted] > -1e6
    np.testing.assert_array_equal(found.scores > -np.inf, filled)
    np.testing.assert_allclose(found.scores[filled], all_scores[:, :wanted][filled], atol=1e-4)
    np.testing.assert_array_equal(found.ids[filled], all_ids[:, :wanted][filled])


class Case(TextCase):
    slow = ("wmt_post_ln-jax", "wmt_attention_temp-jax", "wmt_glu_tanh-jax")
    vocab_size = 32_000
    output_names = ("shared_embedding", "shared_embedding.weight")
    embedding_path = "shared_embedding/embedding"

    def prepared(self, vocab_size):
        return sentence_pairs(vocab_size)

    def sizes(self, config):
        return {
            "width": config["emb_dim"],
            "heads": config["num_heads"],
            "layers": config["num_layers"],
            "mlp_width": config["mlp_dim"],
            "max_length": self.facts["beam"]["max_decode_len"],
        }

    def sources(self, name):
        if name == "shared_embedding.weight":
            return "same", [self.embedding_path]
        side, number, part, leaf = re.fullmatch(
            r"(\w+)\.\w+\.(?:layers\.(\d+)\.)?(.+)\.(weight|bias)", name
        ).groups()
        stem = f"{side}/{'encoder' if side == 'encoder' else 'encoderdecoder'}"
        block = f"{stem}block_{number}"
        if part.startswith("norm"):
            norm = f"{block}/LayerNorm_{int(part[4:]) - 1}" if number else f"{stem}_layernorm"
            return "same", [f"{norm}/{leaf.replace('weight', 'scale')}"]
        if part in PARTS:
            layout, parts = PARTS[part]
            return layout, [f"{block}/MultiHeadDotProductAttention{p[1:]}/kernel" for p in parts]
        glu = ["linear_glu"] * self.facts["variant_settings"]["glu"]
        dense = f"{block}/MlpBlock_0/Dense_{['linear1', *glu, 'linear2'].index(part)}"
        return "transpose", [f"{dense}/{leaf.replace('weight', 'kernel')}"]

    def initial_moments(self, leaf):
        *_, parent, name = leaf["path"].split("/")
        if name == "kernel":
            fans = sum(leaf["shape"]) if "Dense" in parent else 2 * self.facts["config"]["emb_dim"]
            return 0, np.sqrt(2 / fans)
        bias = 0, 1e-6 if "Dense" in parent else 0
        return {"embedding": (0, 1), "scale": (1, 0), "bias": bias}[name]

    def comparable(self, shard):
        return shard["targets"] > 0

    def check_rows_that_are_not_packed(self):
        shard = self.group("unpacked/")
        batch = self.workload.backend.place(shard)
        self.compare_logits(batch, "unpacked/logits", self.comparable(shard))

    def check_beam_search(self):
        inputs = self.workload.backend.place(self.group("beam/")["inputs"])
        for wanted in (4, 1):
            found = self.workload.translate(self.params, inputs, wanted)
            assert_same_hypotheses(found, self.arrays["beam/all_ids"], self.arrays["beam/scores"])

    def check_metrics(self):
        workload = self.workload
        outputs = workload.backend.to_host(workload.eval_outputs(self.params, None, self.batch))
        real = self.shard["weights"]
        assert (outputs["predicted"] == self.arrays["logits"].argmax(axis=-1))[real].all()
        metrics = workload.pipeline.metrics("validation")
        got, tokens = metrics.finalize(metrics.collect(outputs, self.shard, 3)), real.sum()
        assert got["loss"] == pytest.approx(self.arrays["loss_summed"] / tokens, rel=1e-5)
        assert got["accuracy"] == self.arrays["accuracy_summed"] / tokens
