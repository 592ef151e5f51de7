"""A small graph network that says which substructures a real molecule has."""

import dataclasses

from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec
from algorithmic_efficiency.workloads import _laptop

MAX_ATOMS = 24
# The first marks padding, and the last stands for all rare kinds.
ATOM_KINDS = 64
TASKS = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class GraphNetworkConfig:
    width: int = 48
    # Rounds of message passing.
    rounds: int = 2


SPECS = (
    WorkloadSpec(
        name="graph_laptop",
        base="graph_laptop",
        summary="Small graph network on real molecules with 128 computed labels",
        dataset="graph_laptop",
        bundled_data=True,
        model=GraphNetworkConfig(),
        loss_type=LossType.SIGMOID_CROSS_ENTROPY,
        batch_size=96,
        eval_batch_size=128,
        num_eval_train_examples=128,
        custom_goal=_laptop.goal(steps=200),
    ),
)
