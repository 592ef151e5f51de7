"""The residual network of `imagenet_resnet` and `cifar`."""

import dataclasses
import re
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from algorithmic_efficiency.errors import InputError, unknown_name

ACTIVATIONS = ("relu", "gelu", "silu")
BATCH_NORM_DECAY, BATCH_NORM_EPSILON = 0.9, 1e-5
HEAD_STDDEV = 0.01


class Convolution(NamedTuple):
    inputs: int
    outputs: int
    size: int
    stride: int


class Block(NamedTuple):
    stage: int
    branch: list[Convolution]
    # None where the input is added as it is.
    shortcut: Convolution | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResNetConfig:
    # ImageNet's form has bottleneck blocks, and a stem that quarters the image's side.
    is_large: ClassVar[bool]

    # Channels of the stem and of the first stage. Each further stage doubles them.
    width: int = 64
    # How many blocks each stage has.
    blocks: str
    activation: str = "relu"
    # The initial scale of each branch's last batch norm.
    branch_scale: int = 0

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise unknown_name("activation", self.activation, ACTIVATIONS)
        if not re.fullmatch(r"[1-9]\d?(-[1-9]\d?){0,5}", self.blocks):
            raise InputError(
                f"blocks is {self.blocks!r}. Give the blocks of up to six stages, as in 3-4-6-3."
            )

    def stem(self) -> Convolution:
        return Convolution(3, self.width, *((7, 2) if self.is_large else (3, 1)))

    def layout(self) -> Iterator[Block]:
        inputs = self.width
        for stage, count in enumerate(map(int, self.blocks.split("-"))):
            width = self.width << stage
            for index in range(count):
                stride = 2 if stage and not index else 1
                if self.is_large:
                    shapes = [(inputs, width, 1, 1), (width, width, 3, stride)]
                    shapes.append((width, 4 * width, 1, 1))
                else:
                    shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
                branch = [Convolution(*shape) for shape in shapes]
                outputs = branch[-1].outputs
                reshapes = stride > 1 or inputs != outputs
                yield Block(
                    stage, branch, Convolution(inputs, outputs, 1, stride) if reshapes else None
                )
                inputs = outputs
