"""Packs molecules into shards of fixed shape, with no Python loop over graphs."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from algorithmic_efficiency import metrics
from algorithmic_efficiency.data import pipeline, streams
from algorithmic_efficiency.data.store import SPLITS, Prepared
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workload_spec import WorkloadSpec

from . import EDGE_FEATURES, NODE_FEATURES

# The benchmark's room for each graph of a shard: about the mean of molpcba.
_NODES_PER_GRAPH, _EDGES_PER_GRAPH = 26, 56
# On 8 devices the official harness scores only the graphs of its first evaluation batch.
_OFFICIAL_SHARDS, _OFFICIAL_SHARD_SIZE = 8, 4096


class GraphsTuple(NamedTuple):
    """The fields of `jraph.GraphsTuple`. One graph after the real ones owns all the padding."""

    nodes: Any
    edges: Any
    receivers: Any
    senders: Any
    globals: Any
    n_node: Any
    n_edge: Any


class _Split:
    def __init__(self, prepared: Prepared, split: str) -> None:
        self.node_feat = prepared.array(f"{split}/node_feat")
        self.edge_feat = prepared.array(f"{split}/edge_feat")
        self.edge_index = prepared.array(f"{split}/edge_index")
        self.labels = prepared.array(f"{split}/labels")
        self.node_offsets = prepared.array(f"{split}/node_offsets")
        self.bond_offsets = prepared.array(f"{split}/edge_offsets")
        self.node_counts = np.diff(self.node_offsets)
        self.bond_counts = np.diff(self.bond_offsets)


class Pipeline(pipeline.Pipeline):
    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        super().__init__(spec, prepared)
        self._splits = {split: _Split(prepared, split) for split in SPLITS}
        train = self._splits["train"]
        self.num_outputs = train.labels.shape[1]
        self._is_benchmark = spec.dataset == "ogbg"
        self._per_graph = _NODES_PER_GRAPH, _EDGES_PER_GRAPH
        if not self._is_benchmark:
            # Other molecules have other sizes, and padding costs as much as real nodes do.
            means = train.node_counts.mean(), 2 * train.bond_counts.mean()
            self._per_graph = math.ceil(means[0]), max(1, math.ceil(means[1]))
        self._largest = (
            max(int(split.node_counts.max()) for split in self._splits.values()),
            max(int(split.bond_counts.max()) for split in self._splits.values()) * 2,
        )

    def size(self, split: str) -> int:
        return len(self._splits[split].labels)

    def _room(self, shard_size: int) -> tuple[int, int]:
        """Returns a shard's numbers of nodes and directed edges: enough for the largest graph."""
        return (
            max(self._per_graph[0] * shard_size, self._largest[0]),
            max(self._per_graph[1] * shard_size, self._largest[1]),
        )

    def is_shards(self, graphs: GraphsTuple, count: int) -> bool:
        """Returns whether the graphs have the shapes of exactly `count` joined shards."""
        slots, rest = divmod(len(graphs.n_node), count)
        nodes, edges = self._room(slots - 1)
        lengths = len(graphs.nodes), len(graphs.edges)
        return not rest and lengths == (count * (nodes + 1), count * edges)

    def fit(self, split: str, indices: np.ndarray, shard_size: int) -> int:
        data, (node_room, edge_room) = self._splits[split], self._room(shard_size)
        by_nodes = data.node_counts[indices].cumsum().searchsorted(node_room, side="right")
        by_edges = data.bond_counts[indices].cumsum().searchsorted(edge_room // 2, side="right")
        return int(min(by_nodes, by_edges, shard_size))

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> pipeline.Batch:
        data, (node_room, edge_room) = self._splits[split], self._room(shard_size)
        graphs = len(indices)
        node_counts, bond_counts = data.node_counts[indices], data.bond_counts[indices]
        first_nodes = node_counts.cumsum() - node_counts
        first_bonds = bond_counts.cumsum() - bond_counts
        num_nodes, num_bonds = int(node_counts.sum()), int(bond_counts.sum())

        node_rows = np.arange(num_nodes)
        node_rows += (data.node_offsets[indices] - first_nodes).repeat(node_counts)
        nodes = np.zeros((node_room + 1, NODE_FEATURES), np.float32)
        nodes[:num_nodes] = data.node_feat.take(node_rows, axis=0)

        # A graph's edges are its bonds forwards, and then the same bonds backwards.
        halves = bond_counts.repeat(2)
        bond_rows = np.arange(2 * num_bonds)
        first_edges = np.stack([2 * first_bonds, 2 * first_bonds + bond_counts], axis=1).ravel()
        bond_rows += (data.bond_offsets[indices].repeat(2) - first_edges).repeat(halves)
        edges = np.zeros((edge_room, EDGE_FEATURES), np.float32)
        edges[: 2 * num_bonds] = data.edge_feat.take(bond_rows, axis=0)
        sender_cells = 2 * bond_rows + (np.arange(2 * graphs) & 1).repeat(halves)
        shift = first_nodes.repeat(2 * bond_counts)
        senders, receivers = (np.full(edge_room, num_nodes, np.int64) for _ in range(2))
        senders[: 2 * num_bonds] = data.edge_index.take(sender_cells) + shift
        receivers[: 2 * num_bonds] = data.edge_index.take(sender_cells ^ 1) + shift

        n_node, n_edge = (np.zeros(shard_size + 1, np.int64) for _ in range(2))
        n_node[:graphs], n_node[graphs] = node_counts, node_room + 1 - num_nodes
        n_edge[:graphs], n_edge[graphs] = 2 * bond_counts, edge_room - 2 * num_bonds
        labels = np.full((shard_size + 1, self.num_outputs), -1, np.int8)
        labels[:graphs] = data.labels.take(indices, axis=0)
        return {
            "inputs": GraphsTuple(nodes, edges, receivers, senders, {}, n_node, n_edge),
            "targets": (labels > 0).astype(np.float32),
            "weights": labels >= 0,
        }

    def join(self, shards: Sequence[pipeline.Batch]) -> pipeline.Batch:
        fields = []
        for number, shard in enumerate(shards):
            graphs = shard["inputs"]._asdict()
            del graphs["globals"]
            for end in ("senders", "receivers"):
                graphs[end] = graphs[end] + number * len(graphs["nodes"])
            fields.append({**graphs, "targets": shard["targets"], "weights": shard["weights"]})
        joined = super().join(fields)
        batch = {name: joined.pop(name) for name in ("targets", "weights")}
        return {"inputs": GraphsTuple(globals={}, **joined), **batch}

    def for_micro_batches(self, batch: pipeline.Batch, count: int, devices: int) -> pipeline.Batch:
        graphs, shards = batch["inputs"], count * devices
        nodes, edges = self._room(len(graphs.n_node) // shards - 1)
        if (len(graphs.nodes), len(graphs.edges)) != (shards * (nodes + 1), shards * edges):
            raise InputError(
                f"--micro_batches={count} cannot tell where to divide these graphs. Give model_fn "
                "whole batches from the input queue, or drop the flag."
            )

        def renumbered(ends: Any) -> Any:
            return ends % (nodes + 1) + ends // (count * (nodes + 1)) * (nodes + 1)

        ends = {name: renumbered(getattr(graphs, name)) for name in ("senders", "receivers")}
        return {**batch, "inputs": graphs._replace(**ends)}

    def metrics(self, split: str) -> metrics.Metrics:
        if not self._is_benchmark or split == "train":
            return metrics.MultiLabel()
        shards = streams.cut(self, split, np.arange(self.size(split)), _OFFICIAL_SHARD_SIZE)
        return metrics.MultiLabel(sum(map(len, itertools.islice(shards, _OFFICIAL_SHARDS))))
