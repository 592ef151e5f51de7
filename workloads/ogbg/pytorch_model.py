"""The graph network's parameters and loss in PyTorch."""

import functools
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency.backends.pytorch import layers
from algorithmic_efficiency.backends.pytorch.workload import PyTorchWorkload, masked_loss

from . import EDGE_FEATURES, NODE_FEATURES, GraphNetworkConfig, network
from .data import GraphsTuple

# On a CPU, the dropout rate is rounded to a multiple of one over this.
_LOTS = 2**16
# So few that their masks stay in the cache, and leave no holes in the heap.
_UNITS_AT_ONCE = 2**17


class _Ops:
    def owners(self, counts: torch.Tensor, total: int) -> torch.Tensor:
        return torch.repeat_interleave(counts, output_size=total)

    def take(self, rows: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        # The gradient of rows[indices] is summed in no fixed order on a CPU. This one's is.
        return rows.index_select(0, indices)

    def segment_sum(self, rows: torch.Tensor, indices: torch.Tensor, count: int) -> torch.Tensor:
        return rows.new_zeros(count, rows.shape[1]).index_add_(0, indices, rows)


def _survivor_scale(rate: float) -> float:
    return _LOTS / (_LOTS - round(rate * _LOTS))


def _zero_at_random(values: torch.Tensor, rate: float) -> torch.Tensor:
    """Zeroes units in place, unseen by autograd, and returns `values`.

    The generator is the slowest part, so each of its numbers serves four units.
    """
    dropped = round(rate * _LOTS)
    for units in values.detach().view(-1).split(_UNITS_AT_ONCE) if dropped else ():
        draws = torch.empty(-(-len(units) // 4), dtype=torch.int64).random_(-(2**63), None)
        units.masked_fill_(draws.view(torch.int16)[: len(units)] < dropped - _LOTS // 2, 0)
    return values


def _norm_relu_dropout(norm: nn.LayerNorm, values: torch.Tensor, rate: float) -> torch.Tensor:
    """Applies layer norm, ReLU and dropout on a CPU, in half the usual time and memory.

    A unit that is zeroed before the ReLU gets no gradient from it, so no mask has to be kept.
    """
    scale = _survivor_scale(rate)
    values = functional.layer_norm(
        values, norm.normalized_shape, norm.weight * scale, norm.bias * scale, norm.eps
    )
    return _zero_at_random(values, rate).relu_()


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
        """Calls every layer in turn. `values` is the concatenation of the parts."""
        for layer in range(self._layers):
            # Under autocast, the sums over edges keep the precision of the inputs.
            values = getattr(self, f"dense_{layer}")(values).to(values.dtype)
            values = self._activation(getattr(self, f"norm_{layer}")(values))
            if dropout_rate and self._can_fuse(values, dropout_rate):
                # The masks of `_finish`, so that a hook does not change which units are dropped.
                mask = values.new_full(values.shape, _survivor_scale(dropout_rate))
                values = values * _zero_at_random(mask, dropout_rate)
            else:
                values = layers.dropout(values, dropout_rate)
        return values

    def _finish(self, values: torch.Tensor, dropout_rate: float) -> torch.Tensor:
        """Goes on from the output of the first dense layer."""
        for layer in range(self._layers):
            if layer:
                values = getattr(self, f"dense_{layer}")(values)
            norm = getattr(self, f"norm_{layer}")
            # Under autocast, the sums over edges keep the precision of the weights.
            values = values.to(norm.weight.dtype)
            if self._can_fuse(values, dropout_rate):
                values = _norm_relu_dropout(norm, values, dropout_rate)
            else:
                values = layers.dropout(self._activation(norm(values)), dropout_rate)
        return values

    def _can_fuse(self, values: torch.Tensor, dropout_rate: float) -> bool:
        is_eager_cpu = values.is_cpu and not torch.compiler.is_compiling()
        return is_eager_cpu and self._activation is functional.relu and 0 <= dropout_rate < 0.999

    def taken_apart(self, dropout_rate: float) -> network.Mlp:
        blocks = self.dense_0.weight.T.split(self._parts)
        finish = functools.partial(self._finish, dropout_rate=dropout_rate)
        return network.Mlp(blocks, self.dense_0.bias, finish)


class _Round(nn.Module):
    def __init__(self, widths: list[list[int]], config: GraphNetworkConfig) -> None:
        super().__init__()
        self.update_edge_fn, self.update_node_fn, self.update_global_fn = (
            _Mlp(parts, config) for parts in widths
        )

    def forward(
        self,
        edges: torch.Tensor,
        nodes: torch.Tensor,
        state: torch.Tensor,
        graphs: GraphsTuple,
        dropout_rate: float,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Returns the new vectors of the edges, the nodes and the graphs, from concatenations."""
        ops = _Ops()
        graph_of_node = ops.owners(graphs.n_node, len(nodes))
        graph_of_edge = ops.owners(graphs.n_edge, len(edges))
        ends = graphs.senders, graphs.receivers

        parts = edges, *(ops.take(nodes, end) for end in ends), ops.take(state, graph_of_edge)
        edges = self.update_edge_fn(torch.cat(parts, dim=1), dropout_rate)

        sums = (ops.segment_sum(edges, end, len(nodes)) for end in ends)
        parts = nodes, *sums, ops.take(state, graph_of_node)
        nodes = self.update_node_fn(torch.cat(parts, dim=1), dropout_rate)

        node_sums = ops.segment_sum(nodes, graph_of_node, len(state))
        edge_sums = ops.segment_sum(edges, graph_of_edge, len(state))
        parts = node_sums, edge_sums, state
        return edges, nodes, self.update_global_fn(torch.cat(parts, dim=1), dropout_rate)

    def taken_apart(self, dropout_rate: float) -> list[network.Mlp]:
        mlps = self.update_edge_fn, self.update_node_fn, self.update_global_fn
        return [mlp.taken_apart(dropout_rate) for mlp in mlps]


def _is_as_built(module: nn.Module) -> bool:
    """Returns False if a submission has wrapped a layer, or replaced it by another kind."""
    return all(type(child) in _LAYER_CLASSES and _is_as_built(child) for child in module.children())


_LAYER_CLASSES = (nn.Linear, nn.LayerNorm, nn.ModuleList, _Mlp, _Round)


class GraphNetwork(nn.Module):
    """Takes the shortcuts of `network.pass_messages`, unless a submission could tell.

    They use the layers' weights without calling the layers. So a model with a hook or a replaced
    layer builds the concatenations, and gives each layer the input that it has officially.
    """

    def __init__(self, config: GraphNetworkConfig, num_outputs: int) -> None:
        super().__init__()
        self._num_outputs = num_outputs
        self.node_embedder = layers.dense(NODE_FEATURES, config.embedding_width or config.width)
        self.edge_embedder = layers.dense(EDGE_FEATURES, config.embedding_width or config.width)
        self.graph_network: Any = nn.ModuleList(
            _Round(network.input_widths(config, num_outputs, round_), config)
            for round_ in range(config.rounds)
        )
        self.decoder = layers.dense(config.width, num_outputs)

    def forward(self, graphs: GraphsTuple, dropout_rate: float = 0.0) -> torch.Tensor:
        if layers.has_hooks(self) or not _is_as_built(self):
            return self.decoder(self._call_every_layer(graphs, dropout_rate))
        state = network.pass_messages(
            _Ops(),
            graphs,
            (self.node_embedder.weight.T, self.node_embedder.bias),
            (self.edge_embedder.weight.T, self.edge_embedder.bias),
            [round_.taken_apart(dropout_rate) for round_ in self.graph_network],
        )
        return self.decoder(state)

    def _call_every_layer(self, graphs: GraphsTuple, dropout_rate: float) -> torch.Tensor:
        """Returns each graph's final state."""
        nodes, edges = self.node_embedder(graphs.nodes), self.edge_embedder(graphs.edges)
        state = graphs.nodes.new_zeros(len(graphs.n_node), self._num_outputs)
        for round_ in self.graph_network:
            edges, nodes, state = round_(edges, nodes, state, graphs, dropout_rate)
        return state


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
