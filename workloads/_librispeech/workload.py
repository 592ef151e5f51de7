"""The part of a speech workload that needs no framework."""

from typing import Any, NamedTuple

from algorithmic_efficiency import spec
from algorithmic_efficiency.workload import BaseWorkload


class Noise(NamedTuple):
    """What a forward pass draws at random. The defaults are those of an evaluation."""

    spec_augment: bool = False
    # Of the subsampled input, and of the layers after it. JAX may trace both.
    input_dropout: Any = 0.0
    dropout: Any = 0.0


class SpeechWorkload(BaseWorkload):
    _input_dropout_rate: float | None = None

    def init_model_fn(
        self,
        rng: spec.RandomState,
        dropout_rate: float | None = None,
        aux_dropout_rate: float | None = None,
    ) -> spec.ModelInitState:
        self._input_dropout_rate = aux_dropout_rate
        return super().init_model_fn(rng, dropout_rate, aux_dropout_rate)

    def _dropout_rate(self, mode: spec.ForwardPassMode, given: Any) -> Noise:
        """A rate given to `model_fn` drives every site, the input too."""
        if mode != spec.ForwardPassMode.TRAIN:
            return Noise()
        rate = super()._dropout_rate(mode, given)
        has_own_rate = given is None and self._input_dropout_rate is not None
        return Noise(True, self._input_dropout_rate if has_own_rate else rate, rate)
