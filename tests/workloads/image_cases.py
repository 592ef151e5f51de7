"""What the image classifiers' cases share."""

import tempfile
from pathlib import Path

import numpy as np

from tests.harness import key
from tests.workloads import reference
from tests.workloads.imagenet_resnet import files
from tests.workloads.reference import EVAL, STATE, TRAIN


class ImageNetCase(reference.Case):
    def data(self):
        with tempfile.TemporaryDirectory() as scratch:
            return files.one_image(Path(scratch)), self.arrays["input/inputs"]


class ResNetCase(reference.Case):
    def load_reference_weights(self):
        if not hasattr(self, "initial_statistics"):
            self.initial_statistics = self.running_statistics(self.state)
        super().load_reference_weights()

    def kernel_bound(self, leaf):
        # The head's normal is not cut off.
        return 0.06 if leaf["path"] == "Dense_0/kernel" else super().kernel_bound(leaf)

    def forward(self, mode, update):
        """The logits, and the running statistics afterwards."""

        def call(params, state):
            return self.workload.model_fn(
                params, self.batch, state, mode, key(self.workload), update
            )

        if self.is_jax:
            import jax

            call = jax.jit(call)
        logits, state = call(self.params, self.state)
        return logits, self.running_statistics(state)

    def check_running_statistics_start_at_zero_and_one(self):
        expected = {
            leaf["path"]: np.full(leaf["shape"], leaf["init_mean"])
            for leaf in self.facts["jax_leaves"]
            if leaf["path"].startswith(STATE)
        }
        np.testing.assert_equal(self.initial_statistics, expected)

    def check_training_uses_the_batch_and_updates_only_when_asked(self):
        before = self.running_statistics(self.state)
        for mode, update, name in ((TRAIN, False, "train/logits"), (EVAL, True, "logits")):
            logits, after = self.forward(mode, update)
            self.check(logits, name)
            np.testing.assert_equal(after, before)

        logits, after = self.forward(TRAIN, True)
        self.check(logits, "train/logits")
        loss = self.workload.loss_fn(self.batch["targets"], logits, self.batch["weights"])
        self.check(loss["summed"], "train/loss_summed")
        names = [name for name in self.arrays if name.startswith(f"train/{STATE}")]
        assert len(names) == 4
        for name in names:
            self.check(after[name.removeprefix("train/")], name)
        self.load_reference_weights()
