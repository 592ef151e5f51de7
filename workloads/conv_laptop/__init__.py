"""A small U-Net that restores noisy crops of real photographs, half of whose pixels are missing."""

import dataclasses

from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec
from algorithmic_efficiency.workloads import _laptop

# The sides of a crop, and of the tiles of the photographs that crops are cut from.
SIDE, TILE = 16, 48
COLOURS = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class UNetConfig:
    # The channels at full resolution. At half resolution there are twice as many.
    width: int = 16


SPECS = (
    WorkloadSpec(
        name="conv_laptop",
        base="conv_laptop",
        summary="Small U-Net that restores damaged crops of four photographs",
        dataset="conv_laptop",
        bundled_data=True,
        model=UNetConfig(),
        loss_type=LossType.MEAN_SQUARED_ERROR,
        batch_size=32,
        eval_batch_size=48,
        num_eval_train_examples=48,
        custom_goal=_laptop.goal(steps=200),
    ),
)
