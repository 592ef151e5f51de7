"""A small Transformer that predicts the next piece of real English text."""

from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec
from algorithmic_efficiency.workloads import _laptop

VOCABULARY = 512
CONTEXT = 32

SPECS = (
    WorkloadSpec(
        name="lm_laptop",
        base="lm_laptop",
        summary="Small language model on 249 State of the Union addresses",
        dataset="lm_laptop",
        bundled_data=True,
        model=_laptop.TransformerConfig(width=64),
        loss_type=LossType.SOFTMAX_CROSS_ENTROPY,
        batch_size=64,
        eval_batch_size=64,
        num_eval_train_examples=128,
        custom_goal=_laptop.goal(steps=280),
    ),
)
