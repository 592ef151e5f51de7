"""A bidirectional LSTM that transcribes read English, trained with CTC."""

import dataclasses

from algorithmic_efficiency.errors import unknown_name

from .._librispeech import SpeechConfig, base_spec, mini

ACTIVATIONS = ("relu", "tanh")
NORMS = ("batch", "layer")
# Added to the input gate on padded frames. Its sigmoid is exactly 0, so the backward direction
# reaches an utterance's last real frame with its state still at zero.
CLOSED_GATE = -1e4


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeepSpeechConfig(SpeechConfig):
    lstm_layers: int = 6
    dense_layers: int = 3
    activation: str = "relu"
    # What precedes each of those layers.
    norm: str = "batch"
    residual_connections: bool = True
    # Whether a layer norm precedes the output layer.
    final_layer_norm: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.activation not in ACTIVATIONS:
            raise unknown_name("activation", self.activation, ACTIVATIONS)
        if self.norm not in NORMS:
            raise unknown_name("norm", self.norm, NORMS)


_BASE = base_spec(
    "librispeech_deepspeech",
    "Bidirectional LSTM with CTC on 960 hours of read English (LibriSpeech)",
    DeepSpeechConfig(),
)
_NORM_AND_SPEC_AUG = _BASE.variant(
    "norm_and_spec_aug",
    "with layer norms and more SpecAugment",
    norm="layer",
    final_layer_norm=False,
    time_masks=15,
    frequency_masks=4,
)

SPECS = (
    _BASE,
    _BASE.variant("tanh", "with tanh", activation="tanh"),
    _BASE.variant("no_resnet", "without residual connections", residual_connections=False),
    dataclasses.replace(_NORM_AND_SPEC_AUG, eval_batch_size=128),
    mini(_BASE, width=24, lstm_layers=1, dense_layers=1),
)
