"""The message passing of the graph network, written once for both frameworks.

Each round updates edges, nodes and graphs by an MLP over a concatenation:

    edge  <- edge, its sender, its receiver, its graph
    node  <- node, the sum of the edges it sends, the sum of those it receives, its graph
    graph <- the sum of its nodes, the sum of its edges, graph

No concatenation is built. A dense layer over one is a sum of dense layers over its parts, so each
part is multiplied by its rows of the kernel where it is smallest, before it is spread over edges
or nodes. That halves the work, with the same parameters and the same function.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from . import GraphNetworkConfig
from .data import GraphsTuple

Array = Any

# Smoothing moves a label by its share of this many classes, not of two. The published
# hyperparameters rest on that, so it holds for any number of tasks.
_SMOOTHING_CLASSES = 128


class Ops(Protocol):
    """The few operations that the frameworks spell differently."""

    def owners(self, counts: Array, total: int) -> Array:
        """Returns each index of `counts`, repeated that many times."""

    def take(self, rows: Array, indices: Array) -> Array: ...

    def segment_sum(self, rows: Array, indices: Array, count: int) -> Array: ...


class Mlp(NamedTuple):
    # The first layer's kernel, as one (inputs, outputs) block for each part of the concatenation.
    blocks: Sequence[Array]
    bias: Array
    # Everything after the first layer's sum.
    finish: Callable[[Array], Array]


def input_widths(config: GraphNetworkConfig, num_outputs: int, round_: int) -> list[list[int]]:
    """Returns the widths of the inputs to the edge, node and graph MLPs of a round."""
    new = config.width
    old = (config.embedding_width or new) if round_ == 0 else new
    graph = num_outputs if round_ == 0 else new
    return [[old, old, old, graph], [old, new, new, graph], [new, new, graph]]


def smooth(labels: Array, amount: Array) -> Array:
    return (1 - amount) * labels + amount / _SMOOTHING_CLASSES


def checked_mask(mask: Array | None, logits: Array) -> Array:
    if mask is None or mask.shape != logits.shape:
        raise ValueError(
            f"ogbg's loss needs a mask of the logits' shape, {tuple(logits.shape)}, because labels "
            "are missing. Pass mask_batch=batch['weights']."
        )
    return mask


def pass_messages(
    ops: Ops,
    graphs: GraphsTuple,
    node_embedding: tuple[Array, Array],
    edge_embedding: tuple[Array, Array],
    rounds: Sequence[Sequence[Mlp]],
) -> Array:
    """Returns each graph's final state. An embedding is an (inputs, outputs) kernel and a bias."""
    num_nodes, num_graphs = len(graphs.nodes), len(graphs.n_node)
    graph_of_node = ops.owners(graphs.n_node, num_nodes)
    nodes_times = _embedded(graphs.nodes, *node_embedding)
    edges_times = _embedded(graphs.edges, *edge_embedding)
    # The graphs' state starts at zero, where it adds nothing.
    state = None

    def from_graph(mlp: Mlp, spread: bool) -> Array:
        if state is None:
            return mlp.bias
        term = state @ mlp.blocks[-1] + mlp.bias
        return ops.take(term, graph_of_node) if spread else term

    for edge_mlp, node_mlp, graph_mlp in rounds:
        own, of_sender, of_receiver, _ = edge_mlp.blocks
        # An edge is in its sender's graph, so the graph's term travels with the sender's.
        sending = nodes_times(of_sender)
        sending += from_graph(edge_mlp, True)
        # In PyTorch, `+=` saves a new array for each term.
        edges = ops.take(sending, graphs.senders)
        edges += ops.take(nodes_times(of_receiver), graphs.receivers)
        edges += edges_times(own)
        edges = edge_mlp.finish(edges)
        sent = ops.segment_sum(edges, graphs.senders, num_nodes)
        received = ops.segment_sum(edges, graphs.receivers, num_nodes)

        own, of_sent, of_received, _ = node_mlp.blocks
        nodes = nodes_times(own)
        nodes += sent @ of_sent
        nodes += received @ of_received
        nodes += from_graph(node_mlp, True)
        nodes = node_mlp.finish(nodes)

        of_nodes, of_edges, _ = graph_mlp.blocks
        state = graph_mlp.finish(
            ops.segment_sum(nodes, graph_of_node, num_graphs) @ of_nodes
            + ops.segment_sum(sent, graph_of_node, num_graphs) @ of_edges
            + from_graph(graph_mlp, False)
        )
        nodes_times, edges_times = nodes.__matmul__, edges.__matmul__
    return state


def _embedded(features: Array, kernel: Array, bias: Array) -> Callable[[Array], Array]:
    """Multiplies the embedded features by a matrix, without ever forming them."""
    return lambda matrix: features @ (kernel @ matrix) + bias @ matrix
