"""The residual network in PyTorch."""

import collections
import itertools

import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency.backends.pytorch import layers
from algorithmic_efficiency.backends.pytorch.workload import PyTorchImageClassifier

from . import BATCH_NORM_DECAY, BATCH_NORM_EPSILON, HEAD_STDDEV, Block, Convolution, ResNetConfig


class BatchNorm2d(nn.BatchNorm2d):
    """Keeps a running average of the biased variance, as Flax does.

    It has its base class's name, by which many optimizers choose the layers that they hook.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, BATCH_NORM_EPSILON, 1 - BATCH_NORM_DECAY)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not (self.training and self.track_running_stats):
            return super().forward(values)
        assert self.running_var is not None and self.num_batches_tracked is not None
        self.num_batches_tracked.add_(1)
        # None asks for a plain mean over batches, as `torch.optim.swa_utils.update_bn` does.
        momentum = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        # The fused kernel adds in the unbiased variance, so it gets the average on that scale.
        count = values.numel() // self.num_features
        correction = count / max(count - 1, 1)
        unbiased = self.running_var * correction
        statistics = self.running_mean, unbiased
        values = functional.batch_norm(
            values, *statistics, self.weight, self.bias, True, momentum, self.eps
        )
        self.running_var.copy_(unbiased / correction)
        return values


def _is_padded_unevenly(shape: Convolution) -> bool:
    return (shape.size, shape.stride) == (3, 2)


def _pad_unevenly(values: torch.Tensor) -> torch.Tensor:
    """Pads an even side only at its end, as Flax does at stride 2.

    This is done outside the layer, so that a hook can work out the layer's patches from its input
    and its attributes.
    """
    height, width = values.shape[-2:]
    return functional.pad(values, (width % 2, 1, height % 2, 1))


def _convolution(shape: Convolution) -> nn.Conv2d:
    padding = 0 if _is_padded_unevenly(shape) else shape.size // 2
    return layers.lecun(nn.Conv2d(*shape, padding=padding, bias=False))


class _Block(nn.Module):
    def __init__(self, config: ResNetConfig, block: Block) -> None:
        super().__init__()
        self._activation, self._depth = layers.ACTIVATIONS[config.activation], len(block.branch)
        self._pads = [_is_padded_unevenly(shape) for shape in block.branch]
        for number, shape in enumerate(block.branch, 1):
            self.add_module(f"conv{number}", _convolution(shape))
            self.add_module(f"bn{number}", norm := BatchNorm2d(shape.outputs))
        nn.init.constant_(norm.weight, config.branch_scale)
        self.downsample: nn.Module = nn.Identity()
        if shortcut := block.shortcut:
            self.downsample = nn.Sequential(
                collections.OrderedDict(
                    conv=_convolution(shortcut), bn=BatchNorm2d(shortcut.outputs)
                )
            )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        values = inputs
        for number, pads in enumerate(self._pads, 1):
            if pads:
                values = _pad_unevenly(values)
            values = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(values))
            if number < self._depth:
                values = self._activation(values)
        return self._activation(self.downsample(inputs) + values)


class ResNet(nn.Module):
    def __init__(self, config: ResNetConfig, classes: int) -> None:
        super().__init__()
        self._activation, self._pools = layers.ACTIVATIONS[config.activation], config.is_large
        self.conv1, self.bn1 = _convolution(config.stem()), BatchNorm2d(config.width)
        blocks = list(config.layout())
        self._stages = []
        for stage, members in itertools.groupby(blocks, lambda block: block.stage):
            self._stages.append(name := f"layer{stage + 1}")
            self.add_module(name, nn.Sequential(*(_Block(config, block) for block in members)))
        self.fc = nn.Linear(blocks[-1].branch[-1].outputs, classes)
        nn.init.normal_(self.fc.weight, std=HEAD_STDDEV)
        nn.init.zeros_(self.fc.bias)

    def forward(self, images: torch.Tensor, dropout_rate: float = 0.0) -> torch.Tensor:
        values = self._activation(self.bn1(self.conv1(images)))
        if self._pools:
            values = functional.max_pool2d(values, 3, stride=2, padding=1)
        for name in self._stages:
            values = getattr(self, name)(values)
        return self.fc(values.mean(dim=(2, 3)))


class Workload(PyTorchImageClassifier):
    output_layer = "fc"

    def build_model(self) -> nn.Module:
        return ResNet(self.model_config, self.pipeline.num_outputs)
