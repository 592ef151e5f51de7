"""The U-Net's parameters and loss in PyTorch."""

import itertools

import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.pytorch import layers
from algorithmic_efficiency.backends.pytorch.workload import (
    PyTorchWorkload,
    compiled_with_model,
    masked_loss,
)

from . import INSTANCE_NORM_EPSILON, LAYER_NORM_EPSILON, LEAKY_SLOPE, UNetConfig


def _activation(config: UNetConfig) -> nn.Module:
    return nn.Tanh() if config.activation == "tanh" else nn.LeakyReLU(LEAKY_SLOPE, inplace=True)


def _instance_norm(channels: int) -> nn.Module:
    # Not nn.InstanceNorm2d: as a group norm, it has a kernel of its own.
    return nn.GroupNorm(channels, channels, INSTANCE_NORM_EPSILON, affine=False)


class _ChannelDropout(nn.Module):
    def forward(self, images: torch.Tensor, rate: float) -> torch.Tensor:
        return functional.dropout2d(images, rate) if rate else images


class _Double(nn.Module):
    def __init__(self, inputs: int, outputs: int, config: UNetConfig) -> None:
        super().__init__()
        self.conv_layers = nn.ModuleList()
        for fan_in in (inputs, outputs):
            self.conv_layers += [
                layers.lecun(nn.Conv2d(fan_in, outputs, 3, padding=1, bias=False)),
                nn.GroupNorm(1, outputs, LAYER_NORM_EPSILON)
                if config.norm == "layer"
                else _instance_norm(outputs),
                _activation(config),
                _ChannelDropout(),
            ]

    def forward(self, images: torch.Tensor, dropout_rate: float) -> torch.Tensor:
        for layer in self.conv_layers:
            takes_rate = isinstance(layer, _ChannelDropout)
            images = layer(images, dropout_rate) if takes_rate else layer(images)
        return images


class _DoubleThenOutput(nn.ModuleList):
    def forward(self, images: torch.Tensor, dropout_rate: float) -> torch.Tensor:
        return self[1](self[0](images, dropout_rate))


class _Up(nn.Module):
    def __init__(self, inputs: int, outputs: int, config: UNetConfig) -> None:
        super().__init__()
        transposed = nn.ConvTranspose2d(inputs, outputs, 2, stride=2, bias=False)
        # Its weight has the input channels first, which would give the wrong fan-in.
        ordinary = layers.lecun(nn.Conv2d(inputs, outputs, 2, bias=False))
        transposed.weight.detach().copy_(ordinary.weight.detach().transpose(0, 1))
        self.layers = nn.Sequential(transposed, _instance_norm(outputs), _activation(config))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)


class UNet(nn.Module):
    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        *down, bottom = (_Double(*pair, config) for pair in itertools.pairwise([1, *config.widths]))
        self.down_sample_layers, self.conv = nn.ModuleList(down), bottom
        upward = list(itertools.pairwise(reversed(config.widths)))
        *up, last = (_Double(*pair, config) for pair in upward)
        output = layers.lecun(nn.Conv2d(config.channels, 1, 1))
        self.up_conv = nn.ModuleList([*up, _DoubleThenOutput([last, output])])
        self.up_transpose_conv = nn.ModuleList(_Up(*pair, config) for pair in upward)

    def forward(self, inputs: torch.Tensor, dropout_rate: float = 0.0) -> torch.Tensor:
        layers.stop_in_place_if_hooked(self)
        images, skips = inputs.unsqueeze(1), []
        for double in self.down_sample_layers:
            skips.append(double(images, dropout_rate))
            images = functional.avg_pool2d(skips[-1], 2)
        images = self.conv(images, dropout_rate)
        for up, double in zip(self.up_transpose_conv, self.up_conv, strict=True):
            images, skip = up(images), skips.pop()
            if images.shape != skip.shape:
                padding = 0, skip.shape[3] % 2, 0, skip.shape[2] % 2
                images = functional.pad(images, padding, "reflect")
            images = double(torch.cat([images, skip], dim=1), dropout_rate)
        return images.squeeze(1)


class Workload(PyTorchWorkload):
    def build_model(self) -> nn.Module:
        model = UNet(self.model_config)
        self.output_layer = f"up_conv.{self.model_config.levels - 1}.1"
        # Layers are only numbered, so their names do not tell what they are.
        named = model.named_modules()
        self._norms = {name for name, layer in named if isinstance(layer, nn.GroupNorm)}
        return model

    def parameter_type(self, name: str) -> spec.ParameterType:
        layer, _, leaf = name.rpartition(".")
        return super().parameter_type(f"{'norm' if layer in self._norms else 'conv'}.{leaf}")

    def output_activation_fn(self, logits_batch: spec.Tensor, framework: str) -> spec.Tensor:
        return logits_batch

    @compiled_with_model
    def loss_fn(
        self,
        label_batch: torch.Tensor,
        logits_batch: torch.Tensor,
        mask_batch: torch.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, torch.Tensor]:
        """Returns the mean absolute error. Label smoothing does not apply."""
        return masked_loss((logits_batch - label_batch).abs().mean(dim=(1, 2)), mask_batch)
