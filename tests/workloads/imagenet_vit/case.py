import numpy as np

from tests.workloads.image_cases import ImageNetCase

_POOLING_WEIGHTS = {"q_proj": "ATTENTION_Q", "kv_proj": "ATTENTION_KV", "out_proj": "ATTENTION_OUT"}


class Case(ImageNetCase):
    slow = ("imagenet_vit", "imagenet_vit_glu", "imagenet_vit_post_ln", "imagenet_vit_map-jax")

    def __init__(self, name, framework):
        super().__init__(name, framework)
        # The official PyTorch model calls these WEIGHT and BIAS. Ours types them as JAX does.
        for entry in self.facts["torch_params"]:
            if entry["name"].startswith("map.mha."):
                layer, kind = entry["name"].split(".")[2:]
                entry["type"] = "ATTENTION_BIAS" if kind == "bias" else _POOLING_WEIGHTS[layer]

    def kernel_bound(self, leaf):
        if "Attention" in leaf["path"]:
            return 1.0001 * np.sqrt(3 / 384)
        if "MlpBlock" in leaf["path"]:
            return 1.0001 * np.sqrt(6 / sum(leaf["shape"]))
        return super().kernel_bound(leaf)

    def check_output_layer(self):
        expected = {"head"} if self.is_jax else {"head.weight", "head.bias"}
        assert set(filter(self.workload.is_output_params, self.workload.param_shapes)) == expected

    def check_losses_of_mixed_labels(self):
        place = self.workload.backend.place
        arguments = (
            *place([self.arrays["soft/targets"], self.arrays["logits"]]),
            self.batch["weights"],
        )
        self.check(self.workload.loss_fn(*arguments)["summed"], "soft/loss_summed")
        self.check(self.workload.loss_fn(*arguments, 0.1)["summed"], "soft/loss_summed_smoothed")
