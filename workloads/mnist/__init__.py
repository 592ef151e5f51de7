"""A small MLP that reads handwritten digits. For development: it is not scored."""

import dataclasses

from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec

CLASSES = 10
SIDE = 28
MEAN, STDDEV = 0.1307, 0.3081


@dataclasses.dataclass(frozen=True, kw_only=True)
class MlpConfig:
    width: int = 128


_MNIST = WorkloadSpec(
    name="mnist",
    base="mnist",
    summary="MLP on 70,000 handwritten digits",
    dataset="mnist",
    model=MlpConfig(),
    loss_type=LossType.SOFTMAX_CROSS_ENTROPY,
    train_mean=MEAN,
    train_stddev=STDDEV,
    eval_batch_size=10_000,
    num_eval_train_examples=10_000,
    compile_by_default=True,
)

SPECS = (
    _MNIST,
    dataclasses.replace(
        _MNIST,
        name="mnist_mini",
        summary="mnist on 5,000 of the digits",
        dataset="mnist_mini",
        bundled_data=True,
        batch_size=64,
        eval_batch_size=500,
        num_eval_train_examples=500,
        compile_by_default=False,
    ),
)
