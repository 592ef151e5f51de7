"""DeepSpeech in PyTorch. `real` is (batch, frames, 1), and 0 on padding."""

import warnings
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency.backends.pytorch.layers import dropout
from algorithmic_efficiency.backends.pytorch.recomputation import in_parts

from .._librispeech.pytorch_model.layers import BatchNorm, FrontEnd, LayerNorm, Subsample, dense
from .._librispeech.pytorch_model.workload import Pair, PyTorchSpeechWorkload
from .._librispeech.workload import Noise
from . import CLOSED_GATE, DeepSpeechConfig

_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
}
# One would do. Eight keep the rows aligned for a GPU's matrix units.
_FLAG_CHANNELS = 8


class _BidirectionalLstm(nn.Module):
    """The parameters and the fused kernel of `nn.LSTM`, for a batch with padding.

    Packing the batch would bring its lengths to the host, and so wait for the device. Instead,
    further input channels flag the padding, and constant weights on them close the input gates.
    """

    closing: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self._units = units = width // 2
        self._names = []
        for name, parameter in nn.LSTM(width, units, bidirectional=True).named_parameters():
            self.register_parameter(name, parameter)
            self._names.append(name)
        closing = torch.zeros(4 * units, _FLAG_CHANNELS)
        closing[:units, 0] = CLOSED_GATE
        self.register_buffer("closing", closing, persistent=False)
        # cuDNN then gathers the weights at each call, which is little beside the recurrence.
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")

    # As for `nn.LSTM`: the compiler would unroll the recurrence in place of the fused kernel.
    @torch.compiler.disable
    def forward(self, values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        weights = [
            torch.cat([getattr(self, name), self.closing], dim=1)
            if name.startswith("weight_ih")
            else getattr(self, name)
            for name in self._names
        ]
        flagged = torch.cat([values, functional.pad(1 - real, (0, _FLAG_CHANNELS - 1))], dim=2)
        state = flagged.new_zeros(2, len(values), self._units)
        # Many CPUs have no LSTM kernel for half precision.
        with torch.autocast("cpu", enabled=False):
            outputs, _, _ = torch.lstm(
                flagged,
                (state, state),
                weights,
                has_biases=True,
                num_layers=1,
                dropout=0.0,
                train=self.training,
                bidirectional=True,
                batch_first=True,
            )
        return outputs * real


class _Normalised(nn.Module):
    """A layer that begins with a norm."""

    def __init__(self, config: DeepSpeechConfig) -> None:
        super().__init__()
        self._has_batch_norm = config.norm == "batch"
        if self._has_batch_norm:
            self.bn_normalization_layer = BatchNorm(config, "weight")
        else:
            self.normalization_layer = LayerNorm(config.width)

    def _normalise(self, values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        if self._has_batch_norm:
            return self.bn_normalization_layer(values, real)
        return self.normalization_layer(values)


class _Recurrent(_Normalised):
    def __init__(self, config: DeepSpeechConfig) -> None:
        super().__init__(config)
        self.lstm = _BidirectionalLstm(config.width)

    def forward(self, values: torch.Tensor, real: torch.Tensor, rate: float) -> torch.Tensor:
        """Applies the norm and the LSTM. There is no dropout."""
        return in_parts(self.lstm, self._normalise(values, real), real)


class _FeedForward(_Normalised):
    def __init__(self, config: DeepSpeechConfig) -> None:
        super().__init__(config)
        self._activation = _ACTIVATIONS[config.activation]
        self.lin = dense(config.width, config.width)

    def forward(self, values: torch.Tensor, real: torch.Tensor, rate: float) -> torch.Tensor:
        return in_parts(self._project, self._normalise(values, real), real, rate)

    def _project(self, values: torch.Tensor, real: torch.Tensor, rate: float) -> torch.Tensor:
        return dropout(self._activation(self.lin(values)) * real, rate)


class DeepSpeech(nn.Module):
    def __init__(self, config: DeepSpeechConfig, num_outputs: int) -> None:
        super().__init__()
        self._is_residual = config.residual_connections
        self.front_end = FrontEnd(config)
        self.subsample = Subsample(config.width, _ACTIVATIONS[config.activation], "lin")
        self.lstms = nn.ModuleList(_Recurrent(config) for _ in range(config.lstm_layers))
        self.ffns = nn.ModuleList(_FeedForward(config) for _ in range(config.dense_layers))
        self.ln = LayerNorm(config.width) if config.final_layer_norm else nn.Identity()
        self.lin = dense(config.width, num_outputs)

    def forward(self, inputs: Pair, noise: Noise) -> Pair:
        values, real = in_parts(self._embed, inputs, noise)
        for layer in (*self.lstms, *self.ffns):
            outputs = layer(values, real, noise.dropout)
            values = values + outputs if self._is_residual else outputs
        return self.lin(self.ln(values)), 1 - real[:, :, 0]

    def _embed(self, inputs: Pair, noise: Noise) -> Pair:
        values, real = self.subsample(*self.front_end(inputs, noise.spec_augment))
        return dropout(values, noise.input_dropout), real


class Workload(PyTorchSpeechWorkload):
    network = DeepSpeech
