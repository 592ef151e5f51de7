"""Converts arrays and custom pytree nodes to what checkpoints store, and back."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from algorithmic_efficiency.backends.base import Parts
from algorithmic_efficiency.backends.jax import sharding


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
    if array.is_fully_replicated:
        host = np.asarray(array.addressable_data(0))
    else:
        shard_shape = array.sharding.shard_shape(array.shape)
        facts["split_axes"] = [a != b for a, b in zip(shard_shape, array.shape, strict=True)]
        facts["shard_shape"] = list(shard_shape)
        facts["shard_starts"] = [
            [axis.start or 0 for axis in shard.index] for shard in array.addressable_shards
        ]
        shards = [np.asarray(shard.data) for shard in array.addressable_shards]
        # Under pmap, most arrays are the same on every device.
        is_repeated = len({shard.tobytes() for shard in shards}) == 1
        host = np.stack(shards[:1] if is_repeated else shards)
    return np.ascontiguousarray(host).reshape(-1).view(np.uint8), facts


def load_array(content: bytes, facts: dict[str, Any], template: jax.Array | None) -> jax.Array:
    # A copy, because on a CPU JAX may adopt the memory, and a submission may then donate it.
    host = np.frombuffer(content, jnp.dtype(facts["dtype"])).copy()
    shape = tuple(facts["shape"])
    if facts["split_axes"]:
        array = _from_shards(host, shape, facts["split_axes"], template)
    elif facts["weak_type"] and not shape:
        array = jnp.asarray(host.item())
    elif facts["on_mesh"]:
        whole = host.reshape(shape)
        array = jax.make_array_from_callback(shape, sharding.replicated(), lambda _: whole)
    else:
        array = jnp.asarray(host.reshape(shape))
    if "key_impl" in facts:
        return jax.random.wrap_key_data(array, impl=facts["key_impl"])
    return array


def _from_shards(
    host: np.ndarray, shape: tuple[int, ...], split_axes: list[bool], template: jax.Array | None
) -> jax.Array:
    if template is not None and template.shape == shape and not template.is_fully_replicated:
        placement = template.sharding
    else:
        axes = PartitionSpec(*("batch" if is_split else None for is_split in split_axes))
        placement = NamedSharding(sharding.replicated().mesh, axes)
    devices = list(placement.addressable_devices_indices_map(shape))
    shards = host.reshape(-1, *placement.shard_shape(shape))
    shards = shards.repeat(len(devices), axis=0) if len(shards) == 1 else shards
    placed = [jax.device_put(*pair) for pair in zip(shards, devices, strict=True)]
    return jax.make_array_from_single_device_arrays(shape, placement, placed)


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
