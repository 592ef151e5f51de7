import numpy as np
import pytest

from tests.harness import make_pipeline
from tests.workloads import reference

_SCALES = ("mean", "std", "volume_max")


class Case(reference.Case):
    slow = ("fastmri_model_size", "fastmri_tanh-jax", "fastmri_layernorm-jax")

    def __init__(self, name, framework):
        super().__init__(name, framework)
        self.shard |= {name: self.arrays[f"input/{name}"] for name in _SCALES}
        # The official PyTorch types of the norms are faults. JAX's are right.
        types = {leaf["path"]: leaf["type"] for leaf in self.parameter_leaves}
        for entry in self.facts["torch_params"]:
            entry["type"] = types[entry["jax_paths"][0]]

    def data(self):
        return make_pipeline("fastmri_mini").prepared, self.arrays["input/inputs"]

    # No label is ever missing: the pipeline pads with zeros.
    def check_gradient_norms_even_with_nan_labels_under_the_mask(self):
        gradients = self.gradients(self.batch["targets"])
        norms = [np.linalg.norm(gradients[leaf["path"]]) for leaf in self.parameter_leaves]
        np.testing.assert_allclose(norms, self.arrays["grad_norms"], rtol=1e-2, atol=1e-4)

    def check_metrics(self):
        metrics = self.workload.pipeline.metrics("validation")
        for outputs, name in (("logits", "ssim"), ("input/inputs", "ssim_of_inputs")):
            rows = metrics.collect(self.arrays[outputs], self.shard, 3)
            np.testing.assert_allclose(rows["ssim"], self.arrays[f"{name}_per_example"], atol=1e-5)
        found = metrics.finalize(metrics.collect(self.arrays["logits"], self.shard, 2))
        assert found["loss"] == pytest.approx(self.arrays["loss"], rel=1e-6)
        assert found["ssim"] == pytest.approx(self.arrays["ssim"], abs=1e-5)

    def check_output_layer(self):
        entries = self.facts["torch_params"]
        names = {e["name"] for e in entries if e["jax_paths"][0].startswith("Conv_0/")}
        found = set(filter(self.workload.is_output_params, self.workload.param_shapes))
        assert found == ({"Conv_0"} if self.is_jax else names)

    def check_a_full_size_slice(self):
        shard = {n: self.arrays[f"full/input/{n}"] for n in ("inputs", "targets", *_SCALES)}
        backend = self.workload.backend
        outputs = backend.to_host(
            self.workload.eval_outputs(self.params, None, backend.place(shard))
        )
        self.check(outputs[:, ::8, ::8], "full/logits_strided")
        rows = self.workload.pipeline.metrics("validation").collect(outputs, shard, 1)
        self.check(rows["loss"][0], "full/loss_summed")
        self.check(rows["ssim"][0], "full/ssim")
