"""A Conformer that transcribes read English, trained with CTC."""

import dataclasses

from algorithmic_efficiency.errors import InputError, unknown_name

from .._librispeech import SpeechConfig, base_spec, mini

ACTIVATIONS = ("silu", "gelu")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConformerConfig(SpeechConfig):
    blocks: int = 4
    heads: int = 8
    activation: str = "silu"
    # Multiplies what attention returns. Despite the name, it does not touch the softmax.
    attention_temperature: float = 1.0
    # Whether each block ends in a layer norm.
    post_layer_norm: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.activation not in ACTIVATIONS:
            raise unknown_name("activation", self.activation, ACTIVATIONS)
        if self.width % self.heads:
            raise InputError(f"width is {self.width}. Choose a multiple of heads, {self.heads}.")


_BASE = dataclasses.replace(
    base_spec(
        "librispeech_conformer",
        "Conformer with CTC on 960 hours of read English (LibriSpeech)",
        ConformerConfig(),
    ),
    cudnn_benchmark=False,
)

SPECS = (
    _BASE,
    _BASE.variant("attention_temperature", "with scaled attention", attention_temperature=1.6),
    _BASE.variant("layernorm", "without a layer norm after each block", post_layer_norm=False),
    _BASE.variant("gelu", "with GELU", activation="gelu"),
    mini(_BASE, width=24, blocks=1, heads=2),
)
