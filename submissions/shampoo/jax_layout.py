"""Converts between a pytree of Flax parameters and batches of blocks of equal shape."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from algorithmic_efficiency.submissions._shared import jax_division
from algorithmic_efficiency.submissions._shared.jax_tensors import arrangements
from algorithmic_efficiency.submissions._shared.jax_training import Tree

from . import blocks


class Layout:
    """Handles whole regions, so that compile time does not grow with the number of blocks."""

    def __init__(self, params: Tree, max_dim: int) -> None:
        leaves, self._structure = jax.tree.flatten(params)
        self._shapes = [leaf.shape for leaf in leaves]
        # Merging depends on the order of the axes, and the published settings assume PyTorch's.
        # Transposing a matrix does not change the update of its blocks.
        self._arrangements = arrangements(params)
        regions = blocks.cut([arranged.shape for arranged in self._arrangements], max_dim)
        self._batches = blocks.batched(regions)
        self.preconditioned = [batch[0].preconditioned for batch in self._batches]
        self.stacks = [
            jax_division.stack(sum(r.num_blocks for r in batch), is_costly=batch[0].preconditioned)
            for batch in self._batches
        ]

    def pack(self, tree: Tree) -> list[jax.Array]:
        """Returns an array for each batch, with a first axis that runs over its blocks."""
        leaves = zip(jax.tree.leaves(tree), self._arrangements, strict=True)
        tensors = [leaf.transpose(arranged.axes) for leaf, arranged in leaves]
        return [
            jnp.concatenate([_split(tensors[region.tensor], region) for region in batch])
            for batch in self._batches
        ]

    def unpack(self, arrays: Sequence[jax.Array]) -> Tree:
        merged: dict[int, jax.Array] = {}
        for batch, array in zip(self._batches, arrays, strict=True):
            parts = jax.lax.split(array, [region.num_blocks for region in batch])
            for region, part in zip(batch, parts, strict=True):
                piece = _join(part, region)
                if piece.shape != region.merged_shape:
                    whole = merged.get(region.tensor, jnp.zeros(region.merged_shape, piece.dtype))
                    piece = jax.lax.dynamic_update_slice(whole, piece, region.start)
                merged[region.tensor] = piece
        leaves = [
            arranged.undo(merged[index], self._shapes[index])
            for index, arranged in enumerate(self._arrangements)
        ]
        return jax.tree.unflatten(self._structure, leaves)


def _split(tensor: jax.Array, region: blocks.Region) -> jax.Array:
    order = len(region.counts)
    interleaved = [n for pair in zip(region.counts, region.block_shape, strict=True) for n in pair]
    grid = tensor.reshape(region.merged_shape)[region.slices].reshape(interleaved)
    grid = grid.transpose(*range(0, 2 * order, 2), *range(1, 2 * order, 2))
    return grid.reshape(region.num_blocks, *region.block_shape)


def _join(stack: jax.Array, region: blocks.Region) -> jax.Array:
    order = len(region.counts)
    grid = stack.reshape(*region.counts, *region.block_shape)
    grid = grid.transpose([axis + half for axis in range(order) for half in (0, order)])
    return grid.reshape([axis.stop - axis.start for axis in region.slices])
