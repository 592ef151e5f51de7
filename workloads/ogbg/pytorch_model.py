"""The graph network's parameters and loss in PyTorch."""

import functools

import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency.backends.pytorch import layers
from algorithmic_efficiency.backends.pytorch.workload import PyTorchWorkload, masked_loss

from . import EDGE_FEATURES, NODE_FEATURES, GraphNetworkConfig, network
from .data import GraphsTuple


class _Ops:
    def owners(self, counts: torch.Tensor, total: int) -> torch.Tensor:
        return torch.repeat_interleave(counts, output_size=total)

    def take(self, rows: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        # The gradient of rows[indices] is summed in no fixed order on a CPU. This one's is.
        return rows.index_select(0, indices)

    def segment_sum(self, rows: torch.Tensor, indices: torch.Tensor, count: int) -> torch.Tensor:
        return rows.new_zeros(count, rows.shape[1]).index_add_(0, indices, rows)


class _Mlp(nn.Module):
    dense_0: nn.Linear

    def __init__(self, parts: list[int], config: GraphNetworkConfig) -> None:
        super().__init__()
        self._parts, self._layers = parts, config.layers
        self._activation = layers.ACTIVATIONS[config.activation]
        for layer in range(config.layers):
            inputs = config.width if layer else sum(parts)
            self.add_module(f"dense_{layer}", layers.dense(inputs, config.width))
            self.add_module(f"norm_{layer}", layers.layer_norm(config.width))

    def forward(self, values: torch.Tensor, dropout_rate: float) -> torch.Tensor:
        """Goes on from the output of the first dense layer."""
        for layer in range(self._layers):
            if layer:
                values = getattr(self, f"dense_{layer}")(values)
            values = self._activation(getattr(self, f"norm_{layer}")(values))
            values = layers.dropout(values, dropout_rate)
        return values

    def taken_apart(self, dropout_rate: float) -> network.Mlp:
        blocks = self.dense_0.weight.T.split(self._parts)
        finish = functools.partial(self.forward, dropout_rate=dropout_rate)
        return network.Mlp(blocks, self.dense_0.bias, finish)


class _Round(nn.Module):
    def __init__(self, widths: list[list[int]], config: GraphNetworkConfig) -> None:
        super().__init__()
        self.update_edge_fn, self.update_node_fn, self.update_global_fn = (
            _Mlp(parts, config) for parts in widths
        )

    def forward(self, dropout_rate: float) -> list[network.Mlp]:
        mlps = self.update_edge_fn, self.update_node_fn, self.update_global_fn
        return [mlp.taken_apart(dropout_rate) for mlp in mlps]


class GraphNetwork(nn.Module):
    def __init__(self, config: GraphNetworkConfig, num_outputs: int) -> None:
        super().__init__()
        self.node_embedder = layers.dense(NODE_FEATURES, config.embedding_width or config.width)
        self.edge_embedder = layers.dense(EDGE_FEATURES, config.embedding_width or config.width)
        self.graph_network = nn.ModuleList(
            _Round(network.input_widths(config, num_outputs, round_), config)
            for round_ in range(config.rounds)
        )
        self.decoder = layers.dense(config.width, num_outputs)

    def forward(self, graphs: GraphsTuple, dropout_rate: float = 0.0) -> torch.Tensor:
        state = network.pass_messages(
            _Ops(),
            graphs,
            (self.node_embedder.weight.T, self.node_embedder.bias),
            (self.edge_embedder.weight.T, self.edge_embedder.bias),
            [round_(dropout_rate) for round_ in self.graph_network],
        )
        return self.decoder(state)


class Workload(PyTorchWorkload):
    output_layer = "decoder"

    def build_model(self) -> nn.Module:
        return GraphNetwork(self.model_config, self.pipeline.num_outputs)

    def loss_fn(
        self,
        label_batch: torch.Tensor,
        logits_batch: torch.Tensor,
        mask_batch: torch.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, torch.Tensor]:
        known = network.checked_mask(mask_batch, logits_batch).bool()
        # Selected, not multiplied, so that a NaN under the mask reaches no gradient.
        labels = network.smooth(label_batch.where(known, 0), label_smoothing)
        losses = functional.binary_cross_entropy_with_logits(
            logits_batch.where(known, 0), labels, reduction="none"
        )
        return masked_loss(losses, known)
