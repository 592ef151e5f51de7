"""Divides an optimizer's work among the devices, where it is the same for each entry of a stack.

Each device keeps the optimizer state of its own entries, and only their results are exchanged. A
stack is padded with zeros until the devices have equal parts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from algorithmic_efficiency.backends.jax import sharding

from .jax_training import Tree

Update = Callable[[Tree, Tree, list[Tree], Any], tuple[Tree, list[Tree]]]


class Stack(NamedTuple):
    """Says who works on a stack of `length` entries. All do, on all of it, unless it is divided."""

    length: int
    is_divided: bool

    def place(self, state: Tree) -> Tree:
        """Pads and shards a tree of stacks. It leaves one as it is that has been placed before."""
        if jax.device_count() == 1:
            return state
        if not self.is_divided:
            return jax.lax.with_sharding_constraint(state, sharding.replicated())
        padded = jax.tree.map(_padded, state)
        return jax.lax.with_sharding_constraint(padded, sharding.along_batch())

    # The others are for the function that `on_each_device` is given.

    def own_part(self, whole: jax.Array) -> jax.Array:
        if not self.is_divided:
            return whole
        parts = _padded(whole).reshape(jax.device_count(), -1, *whole.shape[1:])
        return parts[jax.lax.axis_index("batch")]

    def gather(self, part: jax.Array) -> jax.Array:
        if not self.is_divided:
            return part
        return jax.lax.all_gather(part, "batch", tiled=True)[: self.length]

    def total(self, of_part: jax.Array) -> jax.Array:
        return jax.lax.psum(of_part, "batch") if self.is_divided else of_part


def stack(length: int, is_costly: bool) -> Stack:
    """Divides a stack if it has several entries whose update takes longer than sending them."""
    return Stack(length, is_costly and length > 1 and jax.device_count() > 1)


def on_each_device(update: Update, stacks: list[Stack]) -> Update:
    """Wraps an update whose state is a list, with a tree for each of `stacks`.

    `update` gets whole parameters and gradients, and its device's part of the state. The result
    also takes a state that was never placed, as a checkpoint of an earlier release has it.
    """
    if jax.device_count() == 1:
        return update
    whole = PartitionSpec()
    parts = [PartitionSpec("batch") if own.is_divided else whole for own in stacks]
    mapped = jax.shard_map(
        update,
        mesh=sharding.replicated().mesh,
        in_specs=(whole, whole, parts, whole),
        out_specs=(whole, parts),
        check_vma=False,
    )

    def divided(params: Tree, grads: Tree, states: list[Tree], scalars: Any) -> Any:
        placed = [own.place(state) for own, state in zip(stacks, states, strict=True)]
        return mapped(params, grads, placed, scalars)

    return divided


def _padded(whole: jax.Array) -> jax.Array:
    missing = -len(whole) % jax.device_count()
    return jnp.pad(whole, [(0, missing)] + [(0, 0)] * (whole.ndim - 1)) if missing else whole
