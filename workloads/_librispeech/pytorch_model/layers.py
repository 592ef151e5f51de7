"""The layers that both speech models have. `real` is (batch, frames, 1), and 0 on padding."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

from .. import MEL_BINS, SpeechConfig, features

Activation = Callable[[torch.Tensor], torch.Tensor]


def dense(inputs: int, outputs: int, stacked: int = 1) -> nn.Linear:
    """Returns `stacked` linear layers fused in one, each with a Xavier kernel and a zero bias."""
    layer = nn.Linear(inputs, stacked * outputs)
    for kernel in layer.weight.detach().chunk(stacked):
        nn.init.xavier_uniform_(kernel)
    nn.init.zeros_(layer.bias)
    return layer


class LayerNorm(nn.Module):
    """The factor is 1 + scale, so weight decay pulls it towards 1."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.zeros(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(values, self.bias.shape, 1 + self.scale, self.bias, eps=1e-6)


class _SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on the sum, so its gradient is summed too."""

    @staticmethod
    def forward(context: Any, values: torch.Tensor, group: Any) -> torch.Tensor:
        context.group = group
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _SumOverRanks.apply(gradients[0], context.group), None


class BatchNorm(nn.Module):
    """Over the real frames of the global batch. Padded frames come out as 0."""

    running_mean: torch.Tensor
    running_var: torch.Tensor

    def __init__(self, config: SpeechConfig, scale_name: str) -> None:
        super().__init__()
        self._scale_name, self._share = scale_name, 1 / config.batch_norm_steps
        self.register_parameter(scale_name, nn.Parameter(torch.zeros(config.width)))
        self.bias = nn.Parameter(torch.zeros(config.width))
        self.register_buffer("running_mean", torch.zeros(config.width))
        self.register_buffer("running_var", torch.ones(config.width))
        self.track_running_stats = True
        self._sum_over_ranks: Callable[[torch.Tensor], torch.Tensor] | None = None

    def share_among(self, group: Any) -> None:
        # In a closure, as a submission may deep-copy the model and a process group forbids that.
        self._sum_over_ranks = lambda values: _SumOverRanks.apply(values, group)

    def _moments(self, values: torch.Tensor, real: torch.Tensor) -> tuple[torch.Tensor, ...]:
        count = real.sum()
        weights = real / count.clamp(min=1)
        mean = (values * weights).sum((0, 1))
        variance = ((values - mean).square() * weights).sum((0, 1))
        if self._sum_over_ranks is None:
            return mean, variance
        # Raw moments need only one exchange, and double precision makes up for their cancelling.
        mean = mean.double()
        moments = torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
        totals = self._sum_over_ranks(count * moments)
        mean, square = totals[1:] / totals[0].clamp(min=1)
        return mean.float(), (square - mean.square()).float()

    def forward(self, values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        # Under autocast the statistics stay float32, as those of PyTorch's own layer do.
        values = values.to(self.running_mean.dtype)
        mean, variance = self.running_mean, self.running_var
        if self.training:
            mean, variance = self._moments(values, real)
            if self.track_running_stats:
                self.running_mean.lerp_(mean.detach(), self._share)
                self.running_var.lerp_(variance.detach(), self._share)
        factor = (1 + getattr(self, self._scale_name)) * (variance + 1e-3).rsqrt()
        return torch.addcmul(self.bias, values - mean, factor) * real


class FrontEnd(nn.Module):
    """Log-mel features, which have no parameters, and SpecAugment."""

    def __init__(self, config: SpeechConfig) -> None:
        super().__init__()
        self._config = config
        for name, array in features.constants()._asdict().items():
            self.register_buffer(name, torch.tensor(array), persistent=False)

    def forward(
        self, inputs: tuple[torch.Tensor, torch.Tensor], augment: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        fixed = features.Constants(*(getattr(self, name) for name in features.Constants._fields))
        frames, real = features.windowed_frames(torch, fixed, *inputs)
        # Energies span more than half precision holds, should a submission ask for that.
        with torch.autocast(frames.device.type, enabled=False):
            values = features.log_mel(torch, fixed, features.power_spectrum(torch, frames))
        if augment:
            uniform = functools.partial(torch.rand, device=values.device)
            values = features.spec_augment(torch, self._config, values, real, uniform)
        return values, real[:, :, None]


class _StridedConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.kernel = nn.Parameter(nn.init.xavier_uniform_(torch.empty(outputs, inputs, 3, 3)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """Takes and gives (batch, time, frequency, channels)."""
        time, frequency = map(features.subsampling_padding, image.shape[1:3])
        padded = functional.pad(image, (0, 0, *frequency, *time)).permute(0, 3, 1, 2)
        return functional.conv2d(padded, self.kernel, self.bias, stride=2).permute(0, 2, 3, 1)


class Subsample(nn.Module):
    """Keeps one frame in four. The two models call its dense layer by different names."""

    def __init__(self, width: int, activation: Activation, dense_name: str) -> None:
        super().__init__()
        self._activation, self._dense_name = activation, dense_name
        self.conv1 = _StridedConvolution(1, width)
        self.conv2 = _StridedConvolution(width, width)
        self.add_module(dense_name, dense(features.subsampled(MEL_BINS) * width, width))

    def forward(
        self, values: torch.Tensor, real: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        image = values[..., None]
        for convolution in (self.conv1, self.conv2):
            real = real[:, ::2]
            image = self._activation(convolution(image)) * real[..., None]
        return getattr(self, self._dense_name)(image.flatten(2)), real
