"""ResNet-18 on CIFAR-10. For development: it is not scored."""

import dataclasses

from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec

from .._resnet import ResNetConfig

CLASSES = 10
SIDE = 32
# Of pixels from 0 to 1.
MEAN = (0.49139968, 0.48215827, 0.44653124)
STDDEV = (0.24703233, 0.24348505, 0.26158768)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResNet18Config(ResNetConfig):
    is_large = False

    blocks: str = "2-2-2-2"


SPECS = (
    WorkloadSpec(
        name="cifar",
        base="cifar",
        summary="ResNet-18 on 60,000 small photos of 10 classes (CIFAR-10)",
        dataset="cifar",
        model=ResNet18Config(),
        loss_type=LossType.SOFTMAX_CROSS_ENTROPY,
        train_mean=MEAN,
        train_stddev=STDDEV,
        eval_batch_size=1024,
        num_eval_train_examples=5120,
        compile_by_default=True,
    ),
)
