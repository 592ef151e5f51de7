"""A Transformer that translates German to English."""

import dataclasses

from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec

ACTIVATIONS = ("relu", "tanh")
MAX_LENGTH = 256
VOCAB_SIZE = 32_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """The size of the vocabulary is the prepared data's."""

    width: int = 1024
    heads: int = 16
    mlp_width: int = 1024
    # In the encoder, and as many in the decoder.
    layers: int = 6
    # Of a row, of a translation with its start token, and of either side of a pair that is used.
    max_length: int = MAX_LENGTH
    pre_ln: bool = True
    # Multiplies the attention scores.
    attention_temp: float = 1.0
    activation: str = "relu"
    glu: bool = False

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise unknown_name("activation", self.activation, ACTIVATIONS)
        if self.width % self.heads or self.width % 2 or self.width < 4:
            raise InputError(
                f"width={self.width} must be even, at least 4 and a multiple of "
                f"heads={self.heads}. Change either."
            )
        if not 2 <= self.max_length <= MAX_LENGTH:
            raise InputError(f"max_length={self.max_length} is not between 2 and {MAX_LENGTH}.")

    @property
    def score_scale(self) -> float:
        return self.attention_temp * (self.width // self.heads) ** -0.5


_WMT = WorkloadSpec(
    name="wmt",
    base="wmt",
    summary="Transformer on 5.9M German-English sentence pairs (WMT17)",
    dataset="wmt",
    model=TransformerConfig(),
    loss_type=LossType.SOFTMAX_CROSS_ENTROPY,
    dropout_rate=0.1,
    eval_batch_size=128,
    # A sentence takes 33 MB of logits, and up to 63 MB of keys and values in the search.
    max_eval_shard_size=64,
    num_eval_train_examples=3072,
    compile_by_default=True,
    compile_loss=True,
)


SPECS = (
    _WMT,
    _WMT.variant("post_ln", "with layer norm after each residual sum", pre_ln=False),
    _WMT.variant("attention_temp", "with attention scores times 4", attention_temp=4.0),
    _WMT.variant("glu_tanh", "with gated tanh MLPs", activation="tanh", glu=True),
    dataclasses.replace(
        _WMT,
        name="wmt_mini",
        summary="A narrow wmt on generated sentences in two invented languages",
        dataset="wmt_mini",
        bundled_data=True,
        model=TransformerConfig(width=64, heads=4, mlp_width=128, layers=1, max_length=24),
        batch_size=16,
        eval_batch_size=64,
        num_eval_train_examples=64,
        compile_by_default=False,
    ),
)
