"""A workload to copy: an MLP that tells three generated spirals apart."""

import dataclasses

from algorithmic_efficiency.rules import goal_in_steps
from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec

CLASSES = 3


@dataclasses.dataclass(frozen=True)
class Model:
    width: int = 64


SPECS = (
    WorkloadSpec(
        name="spirals",
        base="spirals",
        summary="MLP on three generated spirals",
        dataset="spirals",
        model=Model(),
        loss_type=LossType.SOFTMAX_CROSS_ENTROPY,
        batch_size=64,
        eval_batch_size=500,
        num_eval_train_examples=500,
        custom_goal=goal_in_steps("accuracy", 0.95, steps=2000, eval_period=50),
    ),
)
