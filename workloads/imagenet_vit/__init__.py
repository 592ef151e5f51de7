"""A vision transformer, ViT-S/16, on ImageNet with RandAugment and mixup."""

import dataclasses

from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec

from .._imagenet import MEAN, SIDE, STDDEV, check_side

_CHOICES = {
    "mlp": ("plain", "gated"),
    "norm": ("before", "after"),
    "pooling": ("mean", "attention"),
    "randaugment": ("defined", "official_jax"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class VitConfig:
    width: int = 384
    depth: int = 12
    heads: int = 6
    patch_side: int = 16
    image_side: int = SIDE
    mlp: str = "plain"
    # Whether layer norm comes before each branch, or after its sum with the input.
    norm: str = "before"
    pooling: str = "mean"
    # "official_jax" has the faults of that pipeline's Contrast and Solarize.
    randaugment: str = "defined"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise unknown_name(name, getattr(self, name), choices)
        check_side(self.image_side)
        if self.width < 8 or self.width % 4 or self.width % self.heads:
            raise InputError(
                f"width is {self.width}. Choose a multiple of 4 and of heads ({self.heads}), "
                "from 8 up."
            )
        if self.image_side % self.patch_side:
            raise InputError(
                f"image_side is {self.image_side}. Choose a multiple of patch_side "
                f"({self.patch_side})."
            )

    @property
    def mlp_width(self) -> int:
        return 4 * self.width


_VIT = WorkloadSpec(
    name="imagenet_vit",
    base="imagenet_vit",
    summary="ViT-S/16 on 1.28 million photos of 1,000 classes (ImageNet)",
    dataset="imagenet",
    model=VitConfig(),
    loss_type=LossType.SOFTMAX_CROSS_ENTROPY,
    train_mean=MEAN,
    train_stddev=STDDEV,
    eval_batch_size=2048,
    max_eval_shard_size=256,
    num_eval_train_examples=51_200,
)


SPECS = (
    _VIT,
    _VIT.variant("glu", "with gated MLPs", mlp="gated"),
    _VIT.variant("post_ln", "with layer norm after each residual sum", norm="after"),
    _VIT.variant("map", "with attention pooling", pooling="attention"),
    dataclasses.replace(
        _VIT,
        name="imagenet_vit_mini",
        summary="A small imagenet_vit on 4,700 generated images of textures",
        dataset="imagenet_mini",
        bundled_data=True,
        model=VitConfig(width=32, depth=2, heads=2, patch_side=8, image_side=32),
        batch_size=32,
        eval_batch_size=100,
        num_eval_train_examples=100,
    ),
)
