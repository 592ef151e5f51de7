"""`jax_sharding_utils` of the official harness: one mesh of all devices, with the axis "batch"."""

from typing import Any

import jax
from jax.sharding import NamedSharding

from algorithmic_efficiency.backends.jax import sharding


def get_replicate_sharding() -> NamedSharding:
    """Returns the sharding that puts a whole copy of an array on every device.

    Example:
        >>> get_replicate_sharding().is_fully_replicated
        True
    """
    return sharding.replicated()


def get_batch_dim_sharding() -> NamedSharding:
    """Returns the sharding that splits an array's first axis over the devices.

    Example:
        >>> tuple(get_batch_dim_sharding().spec)
        ('batch',)
    """
    return sharding.along_batch()


def replicate(x: Any) -> Any:
    """Returns `x` with a copy of each array on every device.

    Args:
        x: An array, or a pytree of arrays.

    Example:
        >>> replicate({"w": jax.numpy.ones(3)})["w"].is_fully_replicated
        True
    """
    return jax.device_put(x, sharding.replicated())


def shard_along_batch_dim(x: Any) -> Any:
    """Returns `x` with each array's first axis split over the devices.

    Args:
        x: An array, or a pytree of arrays. The number of devices must divide each first axis.

    Example:
        >>> batch = shard_along_batch_dim(jax.numpy.ones((2 * jax.device_count(), 3)))
        >>> batch.addressable_shards[0].data.shape
        (2, 3)
    """
    return jax.device_put(x, sharding.along_batch())


def display_shard_info(x: jax.Array) -> None:
    """Prints which part of an array each of this process's devices holds.

    Args:
        x: The array.

    Example:
        >>> display_shard_info(jax.numpy.ones(3))  # doctest: +ELLIPSIS
        c...: index (slice(None, None, None),), replica 0
    """
    for shard in x.addressable_shards:
        print(f"{shard.device}: index {shard.index}, replica {shard.replica_id}")
