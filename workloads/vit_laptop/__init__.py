"""A small vision Transformer that reads distorted handwritten digits."""

from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec
from algorithmic_efficiency.workloads import _laptop

CLASSES = 10
SIDE, PATCH = 28, 7

SPECS = (
    WorkloadSpec(
        name="vit_laptop",
        base="vit_laptop",
        summary="Small vision Transformer on 5,000 handwritten digits, distorted at random",
        dataset="vit_laptop",
        bundled_data=True,
        model=_laptop.TransformerConfig(width=48, heads=3),
        loss_type=LossType.SOFTMAX_CROSS_ENTROPY,
        batch_size=128,
        eval_batch_size=250,
        num_eval_train_examples=250,
        custom_goal=_laptop.goal(steps=160),
    ),
)
