"""DLRM-small, which predicts a click on an advertisement from 13 counts and 26 categories."""

import dataclasses

from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec

COUNTS = 13
CATEGORIES = 26
# PyTorch has the table as this many parameters.
TABLE_CHUNKS = 4
ARCHITECTURES = ("plain", "layernorm", "resnet")
TABLE_INITS = ("scaled", "unit")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DlrmConfig:
    # Rows of the one table that all categories share.
    vocab_size: int = 4_194_304
    embedding_width: int = 128
    # Of the last hidden layer. The others are multiples of it.
    width: int = 256
    architecture: str = "plain"
    # The table starts uniform on [0, 1). If scaled, that is divided by the root of its rows.
    table_init: str = "scaled"

    def __post_init__(self) -> None:
        if self.architecture not in ARCHITECTURES:
            raise unknown_name("architecture", self.architecture, ARCHITECTURES)
        if self.table_init not in TABLE_INITS:
            raise unknown_name("table_init", self.table_init, TABLE_INITS)
        if self.vocab_size % TABLE_CHUNKS:
            raise InputError(f"vocab_size={self.vocab_size} must be a multiple of {TABLE_CHUNKS}.")

    @property
    def is_residual(self) -> bool:
        """Returns whether the MLPs are residual, and take embeddings in place of dot products."""
        return self.architecture == "resnet"

    @property
    def has_layer_norm(self) -> bool:
        return self.architecture == "layernorm"

    @property
    def bottom_widths(self) -> list[int]:
        if self.is_residual:
            return [self.width] * 3
        return [2 * self.width, self.width, self.embedding_width]

    @property
    def top_widths(self) -> list[int]:
        """Returns the widths of the top MLP's hidden layers."""
        return [self.width * n for n in ((1, 1, 1, 1) if self.is_residual else (4, 4, 2, 1))]

    @property
    def table_scale(self) -> float:
        return self.vocab_size**-0.5 if self.table_init == "scaled" else 1.0


_CRITEO = WorkloadSpec(
    name="criteo1tb",
    base="criteo1tb",
    summary="DLRM-small on 4.4 billion impressions (Criteo Terabyte click logs)",
    dataset="criteo1tb",
    model=DlrmConfig(),
    loss_type=LossType.SIGMOID_CROSS_ENTROPY,
    eval_batch_size=131_072,
    max_eval_shard_size=32_768,
    num_eval_train_examples=83_361_792,
    cudnn_benchmark=False,
)


SPECS = (
    _CRITEO,
    _CRITEO.variant("layernorm", "with layer norm", architecture="layernorm"),
    _CRITEO.variant("embed_init", "with a table that starts unscaled", table_init="unit"),
    _CRITEO.variant("resnet", "with residual MLPs and no dot products", architecture="resnet"),
    _CRITEO.variant("test", "with a small table, for testing", vocab_size=65_536),
    dataclasses.replace(
        _CRITEO,
        name="criteo1tb_mini",
        summary="A narrow criteo1tb on 60,000 generated impressions",
        dataset="criteo1tb_mini",
        bundled_data=True,
        model=DlrmConfig(vocab_size=4096, embedding_width=16, width=32),
        batch_size=128,
        eval_batch_size=2000,
        num_eval_train_examples=2000,
    ),
)
