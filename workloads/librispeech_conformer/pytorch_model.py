"""The Conformer in PyTorch. `real` is (batch, frames, 1), and 0 on padding."""

import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency.backends.pytorch.attention import attend
from algorithmic_efficiency.backends.pytorch.layers import ACTIVATIONS, dropout
from algorithmic_efficiency.backends.pytorch.recomputation import in_parts

from .._librispeech import features
from .._librispeech.pytorch_model.layers import BatchNorm, FrontEnd, LayerNorm, Subsample, dense
from .._librispeech.pytorch_model.workload import Pair, PyTorchSpeechWorkload
from .._librispeech.workload import Noise
from . import ConformerConfig
from .constants import CONVOLUTION_TAPS, QUERY_FACTOR, position_code


class _FeedForward(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self._activation = ACTIVATIONS[config.activation]
        self.ln = LayerNorm(config.width)
        self.linear1 = dense(config.width, 4 * config.width)
        self.linear2 = dense(4 * config.width, config.width)

    def forward(self, values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        return self.linear2(self._activation(self.linear1(self.ln(values)))) * real


class _QueryScaler(nn.Module):
    def __init__(self, head_width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.zeros(head_width))

    def forward(self, queries: torch.Tensor) -> torch.Tensor:
        return queries * (QUERY_FACTOR * functional.softplus(self.scale)).to(queries.dtype)


class _Attention(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self._heads, self._temperature = config.heads, config.attention_temperature
        self.in_proj = dense(config.width, config.width, stacked=3)
        self.out_proj = dense(config.width, config.width)
        self.qs = _QueryScaler(config.width // config.heads)

    def forward(self, values: torch.Tensor, visible: torch.Tensor) -> torch.Tensor:
        projected = self.in_proj(values).unflatten(2, (3, self._heads, -1))
        queries, keys, contents = projected.permute(2, 0, 3, 1, 4)
        # On CUDA the official workload turns the fused kernels off.
        mixed = attend(self.qs(queries), keys, contents, fused=not keys.is_cuda, attn_mask=visible)
        if self._temperature != 1:
            mixed = mixed * self._temperature
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class _SelfAttention(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.ln = LayerNorm(config.width)
        self.self_attention = _Attention(config)

    def forward(self, values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        # A row that is all padding sees every key, as a softmax over none is undefined.
        visible = (real == real[:, :1])[:, None, None, :, 0]
        return self.self_attention(self.ln(values), visible)


class _Convolution(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        width = config.width
        self._activation = ACTIVATIONS[config.activation]
        self.ln = LayerNorm(width)
        self.lin1 = dense(width, width)
        self.lin2 = dense(width, width)
        self.conv1 = nn.Conv1d(
            width, width, CONVOLUTION_TAPS, padding=CONVOLUTION_TAPS // 2, groups=width, bias=False
        )
        nn.init.xavier_uniform_(self.conv1.weight)
        self.bn = BatchNorm(config, "scale")
        self.lin3 = dense(width, width)

    def forward(self, values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        return in_parts(self._project, self.bn(in_parts(self._convolve, values, real), real))

    def _convolve(self, values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        values = self.ln(values)
        gated = self.lin1(values) * self.lin2(values).sigmoid() * real
        return self.conv1(gated.transpose(1, 2)).transpose(1, 2)

    def _project(self, values: torch.Tensor) -> torch.Tensor:
        return self.lin3(self._activation(values))


class _Block(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.ff1 = _FeedForward(config)
        self.mhsa = _SelfAttention(config)
        self.conv = _Convolution(config)
        self.ff2 = _FeedForward(config)
        self.ln = LayerNorm(config.width) if config.post_layer_norm else nn.Identity()

    def forward(self, values: torch.Tensor, real: torch.Tensor, rate: float) -> torch.Tensor:
        values = in_parts(self._before_convolution, values, real, rate)
        return in_parts(self._after_convolution, values + self.conv(values, real), real, rate)

    def _before_convolution(
        self, values: torch.Tensor, real: torch.Tensor, rate: float
    ) -> torch.Tensor:
        values = values.add(dropout(self.ff1(values, real), rate), alpha=0.5)
        return values + dropout(self.mhsa(values, real), rate)

    def _after_convolution(
        self, values: torch.Tensor, real: torch.Tensor, rate: float
    ) -> torch.Tensor:
        return self.ln(values.add(dropout(self.ff2(values, real), rate), alpha=0.5))


class Conformer(nn.Module):
    positions: torch.Tensor

    def __init__(self, config: ConformerConfig, num_outputs: int) -> None:
        super().__init__()
        self.front_end = FrontEnd(config)
        self.subsample = Subsample(config.width, functional.relu, "linear")
        frames = features.subsampled(features.frame_count(config.audio_samples))
        code = torch.from_numpy(position_code(frames, config.width))
        self.register_buffer("positions", code, persistent=False)
        self.conformers = nn.ModuleList(_Block(config) for _ in range(config.blocks))
        self.ln = LayerNorm(config.width)
        self.lin = dense(config.width, num_outputs)

    def forward(self, inputs: Pair, noise: Noise) -> Pair:
        values, real = in_parts(self._embed, inputs, noise)
        for block in self.conformers:
            values = block(values, real, noise.dropout)
        return self.lin(self.ln(values)), 1 - real[:, :, 0]

    def _embed(self, inputs: Pair, noise: Noise) -> Pair:
        values, real = self.subsample(*self.front_end(inputs, noise.spec_augment))
        return dropout(values + self.positions[: values.shape[1]], noise.input_dropout), real


class Workload(PyTorchSpeechWorkload):
    network = Conformer
    # The official workload does, and training goes on from the mean.
    averages_ranks_for_evaluation = True
