"""Makes a PyTorch module of a `Network`."""

import abc

import torch
from torch import nn

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.pytorch import attention
from algorithmic_efficiency.backends.pytorch.workload import PyTorchWorkload

from . import layers


def _module(layer: layers.Layer) -> nn.Module:
    match layer:
        case layers.Dense():
            return nn.Linear(layer.inputs, layer.outputs, bias=layer.bias_type is not None)
        case layers.Conv():
            return nn.Conv2d(layer.inputs, layer.outputs, layer.size, layer.stride, layer.size // 2)
        case layers.Embedding():
            return nn.Embedding(layer.count, layer.width)
        case layers.Norm():
            return nn.LayerNorm(layer.width, layers.NORM_EPSILON)


class Model(nn.Module):
    """Has one of PyTorch's own modules for each layer, and is the network's `Ops`."""

    def __init__(self, network: layers.Network, seed: int) -> None:
        super().__init__()
        self._network = network
        for name, weight in layers.initial_weights(network, seed).items():
            module = _module(network.layers[name])
            for kind, parameter in module.named_parameters():
                parameter.detach().copy_(torch.as_tensor(weight if kind == "weight" else 0))
            self.add_module(name, module)

    def forward(self, inputs: spec.Tensor, dropout_rate: float = 0.0) -> torch.Tensor:
        return self._network.forward(self, inputs)

    def layer(self, name: str, values: torch.Tensor) -> torch.Tensor:
        if isinstance(self._network.layers[name], layers.Conv):
            return getattr(self, name)(values.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return getattr(self, name)(values)

    def gelu(self, values: torch.Tensor) -> torch.Tensor:
        return nn.functional.gelu(values)

    def attend(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, is_causal: bool
    ) -> torch.Tensor:
        return attention.attend(queries, keys, values, is_causal=is_causal)

    def concatenate(self, parts: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat(parts, dim=-1)

    def positions(self, sequences: torch.Tensor) -> torch.Tensor:
        return torch.arange(sequences.shape[1], device=sequences.device)[None]


class LaptopWorkload(PyTorchWorkload):
    """A subclass defines `network` and `loss_fn`."""

    output_layer = layers.OUTPUT_LAYER
    _seed = 0

    @abc.abstractmethod
    def network(self) -> layers.Network: ...

    def build_model(self) -> nn.Module:
        return Model(self.network(), self._seed)

    def _init_model(self, rng: spec.RandomState) -> spec.ModelInitState:
        self._seed = int(rng[0]) % 2**32
        return super()._init_model(rng)

    def parameter_type(self, name: str) -> spec.ParameterType:
        owner, _, kind = name.partition(".")
        layer = self.network().layers[owner]
        return layer.bias_type if kind == "bias" and layer.bias_type else layer.weight_type
