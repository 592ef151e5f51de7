"""Reads a Flax model's variables from a checkpoint, for use outside a run. Touches no device."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from algorithmic_efficiency.checkpoint.archive import Archive
from algorithmic_efficiency.checkpoint.walk import Node
from algorithmic_efficiency.errors import InputError


class _Part:
    """What one process saved of an array."""

    def __init__(self, saved: Archive, node: Node) -> None:
        self._saved, self._digest, self.facts = saved, node["array"], node["facts"]

    def values(self) -> np.ndarray:
        return np.frombuffer(self._saved.read_blob(self._digest), jnp.dtype(self.facts["dtype"]))


def read(ranks: Sequence[Archive], key: str, device_count: int) -> Any:
    """Returns one entry of the saved state, with each array as a whole NumPy array."""

    def parts_of(saved: Archive) -> Any:
        return saved.read_plain(saved.state[key], lambda node: _Part(saved, node))

    def join(*parts: Any) -> Any:
        return _join(parts, device_count) if isinstance(parts[0], _Part) else parts[0]

    return jax.tree.map(join, *map(parts_of, ranks))


def _join(parts: Sequence[_Part], device_count: int) -> np.ndarray:
    facts = parts[0].facts
    if not facts["split_axes"]:
        return parts[0].values().reshape(facts["shape"]).copy()
    whole = np.empty(facts["shape"], jnp.dtype(facts["dtype"]))
    for rank, part in enumerate(parts):
        values = part.values()
        if "shard_starts" in part.facts:
            shape, starts = part.facts["shard_shape"], part.facts["shard_starts"]
        else:
            shape, starts = _format_1_shards(facts, values.size, rank, len(parts), device_count)
        # Shards that are all equal are stored once.
        for start, shard in zip(starts, itertools.cycle(values.reshape(-1, *shape))):
            whole[tuple(slice(a, a + n) for a, n in zip(start, shape, strict=True))] = shard
    return whole


def _format_1_shards(
    facts: dict[str, Any], size: int, rank: int, num_ranks: int, device_count: int
) -> tuple[list[int], list[list[int]]]:
    """Returns the shape and the starts of a rank's shards, which format 1 did not record.

    They are known where one axis is split evenly over all devices, as the harness's mesh does.
    """
    split, local_count = facts["split_axes"], device_count // num_ranks
    shape = [n // device_count if cut else n for n, cut in zip(facts["shape"], split, strict=True)]
    if sum(split) != 1 or size not in (np.prod(shape), np.prod(shape) * local_count):
        raise InputError(
            "The weights are sharded over a mesh of the submission's own, which this checkpoint "
            "does not describe. Resume the trial until its next evaluation to get one that does."
        )
    devices = range(rank * local_count, (rank + 1) * local_count)
    return shape, [[d * n * cut for n, cut in zip(shape, split, strict=True)] for d in devices]


def bind(module: Any, variables: dict[str, Any]) -> Any:
    """Returns the Flax module, bound to the variables on JAX's default device."""
    return module.bind(jax.tree.map(jnp.asarray, variables))


def to_safetensors(variables: dict[str, Any], metadata: dict[str, str]) -> bytes:
    import safetensors.numpy

    flat = traverse_util.flatten_dict(variables, sep="/")
    arrays = {name: np.asarray(value, order="C") for name, value in flat.items()}
    return safetensors.numpy.save(arrays, {**metadata, "format": "flax"})
