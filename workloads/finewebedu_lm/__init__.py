"""A decoder-only Transformer that predicts the next token of web text."""

import dataclasses
import math

from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec

CONTEXT, MINI_CONTEXT = 1024, 32
# The benchmark names 100,000, and scores whole batches of 256.
VALIDATION_SEQUENCES = 100_096
PRECISIONS = ("float32", "bfloat16", "auto")
# Added to the mean square of a state, and to the length of a query or key.
EPSILON = 1e-6
INITIAL_STD = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModelConfig:
    """The size of the vocabulary is the prepared data's."""

    width: int = 1024
    heads: int = 8
    mlp_width: int = 4096
    layers: int = 12
    context: int = CONTEXT
    # Of the computation. Parameters and the loss are always float32. The benchmark computes in
    # float32 with TF32 matrix products. "auto" is bfloat16 on an accelerator and float32 on a CPU.
    precision: str = "float32"

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise unknown_name("precision", self.precision, PRECISIONS)
        if self.width % (2 * self.heads):
            raise InputError(
                f"width={self.width} must be a multiple of twice heads={self.heads}. Change either."
            )
        if self.context < 2:
            raise InputError(f"context={self.context} is too short. Give at least 2.")

    def uses_bfloat16(self, device_type: str) -> bool:
        # Most CPUs only emulate it, at a fraction of float32's speed.
        return device_type != "cpu" if self.precision == "auto" else self.precision == "bfloat16"

    @property
    def initial_attention_scale(self) -> float:
        return math.log2(self.context**2 - self.context)

    @property
    def residual_std(self) -> float:
        """Returns the initial standard deviation of the matrices that feed the residual stream."""
        return INITIAL_STD / math.sqrt(2 * self.layers)


_FINEWEB = WorkloadSpec(
    name="finewebedu_lm",
    base="finewebedu_lm",
    summary="Decoder-only language model on 9 billion tokens of web text (FineWeb-Edu)",
    dataset="finewebedu_lm",
    model=LanguageModelConfig(),
    loss_type=LossType.SOFTMAX_CROSS_ENTROPY,
    eval_batch_size=256,
    # A sequence has 206 MB of logits in float32.
    max_eval_shard_size=8,
    num_eval_train_examples=10_240,
    compile_by_default=True,
)

SPECS = (
    _FINEWEB,
    dataclasses.replace(
        _FINEWEB,
        name="finewebedu_lm_mini",
        summary="A narrow finewebedu_lm on generated documents in an invented language",
        dataset="finewebedu_lm_mini",
        bundled_data=True,
        model=LanguageModelConfig(width=48, heads=2, mlp_width=96, layers=2, context=MINI_CONTEXT),
        batch_size=16,
        eval_batch_size=128,
        max_eval_shard_size=None,
        num_eval_train_examples=128,
        compile_by_default=False,
    ),
)
