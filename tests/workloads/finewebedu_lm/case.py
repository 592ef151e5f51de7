import math

import numpy as np
import pytest

from tests.harness import InMemory, key, make_workload
from tests.workloads.reference import EVAL
from tests.workloads.text_case import TextCase

IN_A_BLOCK = {
    "attn.attn_scale": ("same", ["CausalAttn_0/attn_scale"]),
    "attn.w_qkv.weight": (
        "heads_in",
        [f"CausalAttn_0/{name}/kernel" for name in ("query", "key", "value")],
    ),
    "attn.w_out.weight": ("transpose", ["CausalAttn_0/attn_out_proj/kernel"]),
    "attn_norm.weight": ("same", ["RMSNorm_0/scale"]),
    "mlp.fc1.weight": ("transpose", ["Mlp_0/Dense_0/kernel"]),
    "mlp.fc2.weight": ("transpose", ["Mlp_0/Dense_1/kernel"]),
    "mlp_norm.weight": ("same", ["RMSNorm_1/scale"]),
}
# The reference has the official JAX types, which call all of these weights.
INTENDED_TYPES = {
    "/query/": "ATTENTION_Q",
    "/key/": "ATTENTION_K",
    "/value/": "ATTENTION_V",
    "/attn_out_proj/": "ATTENTION_OUT",
    "/RMSNorm_": "LAYER_NORM_SCALE",
}


def token_stream(vocab_size, count=2000):
    tokens = np.random.RandomState(0).randint(vocab_size, size=count, dtype=np.uint16)
    return InMemory({"tokens": tokens}, vocab_size=vocab_size)


class Case(TextCase):
    vocab_size = 50_257
    output_names = ("embed", "embed_tokens.weight")
    embedding_path = "embed/embedding"

    def prepared(self, vocab_size):
        return token_stream(vocab_size)

    def sizes(self, config):
        return {
            "width": config["model_dim"],
            "heads": config["num_heads"],
            "layers": config["num_layers"],
            "mlp_width": config["expanded_model_dim"],
            "context": config["seq_len"],
        }

    def sources(self, name):
        if not name.startswith("layers."):
            return "same", [self.embedding_path if "embed" in name else "out_ln/scale"]
        _, number, part = name.split(".", 2)
        layout, paths = IN_A_BLOCK[part]
        return layout, [f"blocks_{number}/{path}" for path in paths]

    def type_of(self, entry):
        return next(
            (t for part, t in INTENDED_TYPES.items() if part in entry["name"]), entry["type"]
        )

    def initial_moments(self, leaf):
        path = leaf["path"]
        if path.endswith("scale"):
            return math.log2(24 * 24 - 24) if path.endswith("attn_scale") else 1, 0
        return 0, 0.01 if "attn_out_proj" in path or "Dense_1" in path else 0.02

    def check_metrics(self):
        workload = self.workload
        outputs = workload.backend.to_host(workload.eval_outputs(self.params, None, self.batch))
        metrics = workload.pipeline.metrics("validation")
        loss = self.arrays["loss_summed"] / self.arrays["n_valid_examples"]
        got = metrics.finalize(metrics.collect(outputs, self.shard, 3))
        assert got == pytest.approx({"loss": loss, "ppl": math.exp(loss)}, rel=1e-5)

    def check_one_hot_inputs(self):
        one_hot = self.workload.backend.place(np.eye(97, dtype=np.float32)[self.shard["inputs"]])
        self.check(self._forward(self.params, {"inputs": one_hot}), "logits")

    def check_that_bfloat16_has_float32_parameters_and_loss(self):
        sizes = self.sizes(self.facts["config"]) | {"precision": "bfloat16"}
        half = make_workload(self.name, self.framework, self.prepared(97), **sizes)
        if self.is_jax:
            import jax

            params, model_fn = self.params, jax.jit(half.model_fn, static_argnums=(3, 5))
            initial = jax.tree.leaves(jax.eval_shape(half.init_model_fn, key(half)))
        else:
            params, model_fn = half.build_model().to(half.backend.device), half.model_fn
            params.load_state_dict(self.params.state_dict())
            half._has_batch_norm, initial = False, list(params.parameters())
        logits, _ = model_fn(params, self.batch, None, EVAL, None, False)
        loss = half.loss_fn(self.batch["targets"], logits, self.batch["weights"])["summed"]
        assert str(logits.dtype).endswith("bfloat16")
        assert all(str(array.dtype).endswith("float32") for array in (loss, *initial))
        # bfloat16 has 8 significant bits.
        assert float(loss) == pytest.approx(self.arrays["loss_summed"], rel=2**-8)
