"""The two placements of arrays: a copy on every device, or split along the first axis."""

import functools

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


@functools.cache
def _mesh() -> Mesh:
    # Submissions build their own mesh with this order and axis name, and it must equal ours.
    # jax.make_mesh would give explicit-sharding axes, which they were not written for.
    return Mesh(np.array(jax.devices()), ("batch",))


def replicated() -> NamedSharding:
    return NamedSharding(_mesh(), PartitionSpec())


def along_batch() -> NamedSharding:
    return NamedSharding(_mesh(), PartitionSpec("batch"))
