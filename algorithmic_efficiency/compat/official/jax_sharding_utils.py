"""`jax_sharding_utils` of the official harness: one mesh of all devices, with the axis "batch"."""

from typing import Any

import jax
from jax.sharding import NamedSharding

from algorithmic_efficiency.backends.jax import sharding


def get_replicate_sharding() -> NamedSharding:
    return sharding.replicated()


def get_batch_dim_sharding() -> NamedSharding:
    return sharding.along_batch()


def replicate(x: Any) -> Any:
    return jax.device_put(x, sharding.replicated())


def shard_along_batch_dim(x: Any) -> Any:
    return jax.device_put(x, sharding.along_batch())


def display_shard_info(x: jax.Array) -> None:
    for shard in x.addressable_shards:
        print(f"{shard.device}: index {shard.index}, replica {shard.replica_id}")
