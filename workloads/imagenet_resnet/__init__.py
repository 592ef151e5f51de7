"""ResNet-50 on ImageNet."""

import dataclasses

from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec

from .._imagenet import MEAN, SIDE, STDDEV, check_side
from .._resnet import ResNetConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResNet50Config(ResNetConfig):
    is_large = True

    blocks: str = "3-4-6-3"
    image_side: int = SIDE

    def __post_init__(self) -> None:
        super().__post_init__()
        check_side(self.image_side)


_RESNET = WorkloadSpec(
    name="imagenet_resnet",
    base="imagenet_resnet",
    summary="ResNet-50 on 1.28 million photos of 1,000 classes (ImageNet)",
    dataset="imagenet",
    model=ResNet50Config(),
    loss_type=LossType.SOFTMAX_CROSS_ENTROPY,
    train_mean=MEAN,
    train_stddev=STDDEV,
    eval_batch_size=1024,
    max_eval_shard_size=128,
    num_eval_train_examples=50_176,
    compile_by_default=True,
)


SPECS = (
    _RESNET,
    _RESNET.variant("silu", "with SiLU", activation="silu"),
    _RESNET.variant("gelu", "with GELU", activation="gelu"),
    _RESNET.variant("large_bn_init", "with branches that start at a scale of 8", branch_scale=8),
    dataclasses.replace(
        _RESNET,
        name="imagenet_resnet_mini",
        summary="A small imagenet_resnet on 4,700 generated images of textures",
        dataset="imagenet_mini",
        bundled_data=True,
        model=ResNet50Config(width=8, blocks="1-1", image_side=32),
        batch_size=32,
        eval_batch_size=100,
        num_eval_train_examples=100,
        compile_by_default=False,
    ),
)
