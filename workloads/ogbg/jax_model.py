"""The graph network's parameters and loss in Flax."""

import functools
import itertools
from collections.abc import Callable
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from algorithmic_efficiency.backends.jax import layers
from algorithmic_efficiency.backends.jax.workload import JaxWorkload, masked_loss
from algorithmic_efficiency.data.pipeline import Batch

from . import EDGE_FEATURES, NODE_FEATURES, GraphNetworkConfig, network
from .data import GraphsTuple, Pipeline


class _Ops:
    def owners(self, counts: jax.Array, total: int) -> jax.Array:
        return jnp.repeat(jnp.arange(len(counts)), counts, total_repeat_length=total)

    def take(self, rows: jax.Array, indices: jax.Array) -> jax.Array:
        return rows.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def segment_sum(self, rows: jax.Array, indices: jax.Array, count: int) -> jax.Array:
        return jax.ops.segment_sum(rows, indices, count, mode="promise_in_bounds")


class _OpsInParts:
    """The same operations on `parts` equal parts of a batch, which share no graph.

    XLA cannot know that an index stays on its device, and would send every node to all of them.
    """

    def __init__(self, parts: int) -> None:
        self._parts = parts

    def _split(self, array: jax.Array) -> jax.Array:
        return array.reshape(self._parts, -1, *array.shape[1:])

    def _starts(self, total: int) -> jax.Array:
        return jnp.arange(0, total, total // self._parts)[:, None]

    def owners(self, counts: jax.Array, total: int) -> jax.Array:
        of_part = functools.partial(_Ops().owners, total=total // self._parts)
        return (jax.vmap(of_part)(self._split(counts)) + self._starts(len(counts))).ravel()

    def take(self, rows: jax.Array, indices: jax.Array) -> jax.Array:
        def of_part(rows: jax.Array, indices: jax.Array) -> jax.Array:
            # An edge that leaves its part gives NaN, and never another node's values.
            return rows.at[indices].get(mode="fill", wrap_negative_indices=False)

        own = self._split(indices) - self._starts(len(rows))
        return jax.lax.collapse(jax.vmap(of_part)(self._split(rows), own), 0, 2)

    def segment_sum(self, rows: jax.Array, indices: jax.Array, count: int) -> jax.Array:
        of_part = functools.partial(jax.ops.segment_sum, num_segments=count // self._parts)
        own = self._split(indices) - self._starts(count)
        return jax.lax.collapse(jax.vmap(of_part)(self._split(rows), own), 0, 2)


class _DenseParameters(nn.Module):
    """The kernel and bias of an `nn.Dense`, for a caller that multiplies by itself."""

    @nn.compact
    def __call__(self, inputs: int, outputs: int) -> tuple[jax.Array, jax.Array]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (inputs, outputs))
        return kernel, self.param("bias", nn.initializers.zeros, (outputs,))


def _output_layer(config: GraphNetworkConfig) -> str:
    return f"Dense_{3 * config.rounds * config.layers}"


class GraphNetwork(nn.Module):
    config: GraphNetworkConfig
    num_outputs: int
    # Returns the number of equal parts of a batch that share no graph, and lie on a device each.
    count_parts: Callable[[GraphsTuple], int] = lambda graphs: 1

    @nn.compact
    def __call__(self, graphs: GraphsTuple, dropout_rate: float = 0.0) -> jax.Array:
        config = self.config
        # Layers are numbered through the whole network.
        numbers = itertools.count(step=config.layers)

        def finish(first: int, values: jax.Array) -> jax.Array:
            for number in range(first, first + config.layers):
                if number > first:
                    values = nn.Dense(config.width, name=f"Dense_{number}")(values)
                values = nn.LayerNorm(epsilon=1e-6, name=f"LayerNorm_{number}")(values)
                values = layers.ACTIVATIONS[config.activation](values)
                values = layers.dropout(self, values, dropout_rate)
            return values

        def mlp(parts: list[int]) -> network.Mlp:
            first = next(numbers)
            kernel, bias = _DenseParameters(name=f"Dense_{first}")(sum(parts), config.width)
            return network.Mlp(jax.lax.split(kernel, parts), bias, functools.partial(finish, first))

        embedding_width = config.embedding_width or config.width
        parts = self.count_parts(graphs)
        state = network.pass_messages(
            _OpsInParts(parts) if parts > 1 else _Ops(),
            graphs,
            _DenseParameters(name="node_embedding")(NODE_FEATURES, embedding_width),
            _DenseParameters(name="edge_embedding")(EDGE_FEATURES, embedding_width),
            [
                [mlp(parts) for parts in network.input_widths(config, self.num_outputs, round_)]
                for round_ in range(config.rounds)
            ],
        )
        return nn.Dense(self.num_outputs, name=_output_layer(config))(state)


class Workload(JaxWorkload):
    def build_model(self) -> nn.Module:
        return GraphNetwork(self.model_config, self.pipeline.num_outputs, self._count_parts)

    def _count_parts(self, graphs: GraphsTuple) -> int:
        """Returns the number of devices if each has whole shards of these graphs, and else 1.

        Under pmap, or in a submission's own shard_map, the model sees one device's graphs.
        """
        devices, slots = self.backend.sharding.count, len(graphs.n_node)
        if devices == 1:
            return 1
        pipeline = cast(Pipeline, self.pipeline)
        counts = [n for n in range(1, slots + 1) if pipeline.is_shards(graphs, n)]
        return devices if counts and all(count % devices == 0 for count in counts) else 1

    def place(self, batch: Batch) -> Batch:
        """Places the batch, with its edges renumbered to index the nodes of all processes."""
        graphs, local = batch["inputs"], self.backend.sharding.local
        if before := local.start * len(graphs.nodes) // len(local):
            ends = {"senders": graphs.senders + before, "receivers": graphs.receivers + before}
            batch = {**batch, "inputs": graphs._replace(**ends)}
        return super().place(batch)

    def is_output_params(self, param_key: str) -> bool:
        return param_key == _output_layer(self.model_config)

    def loss_fn(
        self,
        label_batch: jax.Array,
        logits_batch: jax.Array,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, jax.Array]:
        known = network.checked_mask(mask_batch, logits_batch) != 0
        # Selected, not multiplied, so that a NaN under the mask reaches no gradient.
        labels = network.smooth(jnp.where(known, label_batch, 0), label_smoothing)
        logits = jnp.where(known, logits_batch, 0)
        return masked_loss(nn.softplus(logits) - logits * labels, known)
