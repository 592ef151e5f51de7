"""A graph network that predicts many binary properties of a molecule."""

import dataclasses

from algorithmic_efficiency.errors import unknown_name
from algorithmic_efficiency.rules import goal_in_steps
from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec

NODE_FEATURES = 9
EDGE_FEATURES = 3
ACTIVATIONS = ("relu", "gelu", "silu")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GraphNetworkConfig:
    # Of every layer of the edge, node and graph MLPs.
    width: int = 256
    # Of the two input layers. None means `width`.
    embedding_width: int | None = None
    # Layers in each MLP.
    layers: int = 1
    # Rounds of message passing.
    rounds: int = 5
    activation: str = "relu"

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise unknown_name("activation", self.activation, ACTIVATIONS)


_OGBG = WorkloadSpec(
    name="ogbg",
    base="ogbg",
    summary="Graph network on 438k molecules and 128 assays (OGBG-MOLPCBA)",
    dataset="ogbg",
    model=GraphNetworkConfig(),
    loss_type=LossType.SIGMOID_CROSS_ENTROPY,
    dropout_rate=0.1,
    eval_batch_size=32_768,
    max_eval_shard_size=512,
    num_eval_train_examples=43_793,
)


SPECS = (
    _OGBG,
    _OGBG.variant("gelu", "with GELU", activation="gelu"),
    _OGBG.variant("silu", "with SiLU", activation="silu"),
    _OGBG.variant(
        "model_size", "with deeper MLPs and fewer rounds", embedding_width=128, layers=2, rounds=3
    ),
    dataclasses.replace(
        _OGBG,
        name="ogbg_mini",
        summary="A narrow ogbg on 4,991 real molecules with computed labels",
        dataset="ogbg_mini",
        bundled_data=True,
        model=GraphNetworkConfig(width=48, rounds=2),
        batch_size=32,
        eval_batch_size=512,
        num_eval_train_examples=500,
    ),
    dataclasses.replace(
        _OGBG,
        name="ogbg_custom",
        summary="A narrow ogbg on your own table of SMILES and binary labels",
        dataset="ogbg_custom",
        model=GraphNetworkConfig(width=64, rounds=2),
        batch_size=32,
        eval_batch_size=512,
        num_eval_train_examples=1000,
        custom_goal=goal_in_steps("mean_average_precision", None, steps=6000, eval_period=100),
    ),
)
