"""Converts arrays and custom pytree nodes to what checkpoints store, and back."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, SingleDeviceSharding

from algorithmic_efficiency.backends.base import Parts
from algorithmic_efficiency.backends.jax import layouts, sharding
from algorithmic_efficiency.errors import InputError


def dump_array(array: jax.Array) -> tuple[np.ndarray, dict[str, Any]]:
    facts: dict[str, Any] = {}
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        facts["key_impl"] = str(jax.random.key_impl(array))
        array = jax.random.key_data(array)
    facts |= {
        "dtype": array.dtype.name,
        "shape": list(array.shape),
        "weak_type": array.weak_type,
        "on_mesh": isinstance(array.sharding, NamedSharding),
        "split_axes": None,
    }
    if layout := layouts.describe(array):
        facts["layout"] = layout
    # A mesh may leave out all of this process's devices.
    own = array.addressable_shards
    if array.is_fully_replicated and own:
        host = np.asarray(own[0].data)
    else:
        shard_shape = array.sharding.shard_shape(array.shape)
        facts |= _describe_shards(array.shape, shard_shape, (shard.index for shard in own))
        if layout:
            facts["shard_devices"] = layouts.positions([shard.device for shard in own])
        shards = [np.asarray(shard.data) for shard in own]
        # Under pmap, most arrays are the same on every device.
        is_repeated = len({shard.tobytes() for shard in shards}) == 1
        host = np.array(shards[:1] if is_repeated else shards, array.dtype)
    return np.ascontiguousarray(host).reshape(-1).view(np.uint8), facts


def load_array(content: bytes, facts: dict[str, Any], template: jax.Array | None) -> jax.Array:
    # A copy, because on a CPU JAX may adopt the memory, and a submission may then donate it.
    host = np.frombuffer(content, jnp.dtype(facts["dtype"])).copy()
    shape = tuple(facts["shape"])
    if facts["weak_type"] and not shape and host.size:
        array = jnp.asarray(host.item())
    elif facts["split_axes"] or "layout" in facts:
        array = _from_shards(host, facts, template)
    elif facts["on_mesh"]:
        whole = host.reshape(shape)
        array = jax.make_array_from_callback(shape, sharding.replicated(), lambda _: whole)
    else:
        array = jnp.asarray(host.reshape(shape))
    if "key_impl" in facts:
        return jax.random.wrap_key_data(array, impl=facts["key_impl"])
    return array


def _from_shards(host: np.ndarray, facts: dict[str, Any], template: jax.Array | None) -> jax.Array:
    shape = tuple(facts["shape"])
    if "layout" in facts:
        placement = layouts.make_sharding(facts["layout"])
    else:
        placement = _guess_sharding(facts, template)
    devices = list(placement.addressable_devices_indices_map(shape))
    if "shard_devices" in facts:
        devices = [jax.devices()[position] for position in facts["shard_devices"]]
    shard_shape = placement.shard_shape(shape)
    is_repeated = host.size == math.prod(shard_shape)
    shards = host.reshape(1 if is_repeated else len(devices), *shard_shape)
    placed = [
        jax.device_put(shard, SingleDeviceSharding(device, memory_kind=placement.memory_kind))
        for shard, device in zip(
            shards.repeat(len(devices), axis=0) if is_repeated else shards, devices, strict=True
        )
    ]
    return jax.make_array_from_single_device_arrays(shape, placement, placed, dtype=host.dtype)


def _guess_sharding(facts: dict[str, Any], template: jax.Array | None) -> jax.sharding.Sharding:
    """Returns the sharding of an array that was saved with no layout, as before format 3."""
    shape, candidates = tuple(facts["shape"]), []
    if template is not None and template.shape == shape:
        candidates.append(template.sharding)
    if sum(facts["split_axes"]) == 1:
        axes = PartitionSpec(*("batch" if is_split else None for is_split in facts["split_axes"]))
        candidates.append(NamedSharding(sharding.replicated().mesh, axes))
    for candidate in candidates:
        # A shape that cannot be divided in this way raises the error.
        with contextlib.suppress(ValueError):
            indices = candidate.addressable_devices_indices_map(shape).values()
            found = _describe_shards(shape, candidate.shard_shape(shape), indices)
            # Format 1 has only the first of these.
            if all(facts.get(name, value) == value for name, value in found.items()):
                return candidate
    raise InputError(
        f"Cannot resume: an array of shape {shape} was sharded over a mesh of the submission's "
        "own, which this checkpoint does not describe. Run the trial again from its start."
    )


def _describe_shards(
    shape: tuple[int, ...], shard_shape: tuple[int, ...], indices: Iterable[Any]
) -> dict[str, Any]:
    return {
        "split_axes": [a != b for a, b in zip(shard_shape, shape, strict=True)],
        "shard_shape": list(shard_shape),
        "shard_starts": [[axis.start or 0 for axis in index] for index in indices],
    }


def flatten(value: Any) -> Parts | None:
    """Returns the children of a registered pytree node, and None for anything else."""
    # Dataclasses and users' classes are saved by their attributes, as static fields can change too.
    is_library = type(value).__module__.startswith(("flax.", "jax.", "optax."))
    if dataclasses.is_dataclass(value) or (hasattr(value, "__dict__") and not is_library):
        return None
    children, structure = jax.tree.flatten(value, is_leaf=lambda node: node is not value)
    if len(children) == 1 and children[0] is value:
        return None

    def rebuild(items: list[tuple[Any, Any]]) -> Any:
        return jax.tree.unflatten(structure, [child for _, child in items])

    return Parts(list(enumerate(children)), rebuild, in_place=False)
