"""The part of a speech workload that needs no framework."""

from typing import Any, NamedTuple

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.workload import BaseWorkload


class Noise(NamedTuple):
    """What a forward pass draws at random. The defaults are those of an evaluation."""

    spec_augment: bool = False
    # Of the subsampled input, and of the layers after it. JAX may trace both.
    input_dropout: Any = 0.0
    dropout: Any = 0.0


class SpeechWorkload(BaseWorkload):
    @property
    def divides_by_layer(self) -> bool:
        # One variant of DeepSpeech has layer norm instead.
        return getattr(self.model_config, "norm", "batch") == "batch"

    def _dropout_rate(self, mode: spec.ForwardPassMode, given: Any) -> Noise:
        """Returns the noise to apply. A rate given to `model_fn` applies to the input too."""
        if mode != spec.ForwardPassMode.TRAIN:
            return Noise()
        rate = super()._dropout_rate(mode, given)
        has_own_rate = given is None and self._aux_dropout_rate is not None
        return Noise(True, self._aux_dropout_rate if has_own_rate else rate, rate)

    def output_activation_fn(self, logits_batch: spec.Tensor, framework: str) -> spec.Tensor:
        """Takes the logits, or the pair that `model_fn` returns."""
        logits = logits_batch[0] if isinstance(logits_batch, tuple | list) else logits_batch
        return super().output_activation_fn(logits, framework)  # type: ignore[misc]
