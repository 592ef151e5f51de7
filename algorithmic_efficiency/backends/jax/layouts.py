"""Describes how an array is laid out over the devices, and makes that sharding again.

A layout is a dict of JSON values. A device is its position in `jax.devices()`.
  devices                  a single device, or a mesh of them as nested lists
  axis_names, axis_types   of the mesh
  spec                     the entries of the PartitionSpec
  memory_kind              such as "device" or "pinned_host"
"""

from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from algorithmic_efficiency.backends.jax import sharding

Layout = dict[str, Any]


def positions(devices: Any) -> Any:
    """Returns the position of a device, or nested lists of those of an array of devices."""
    known = {device: position for position, device in enumerate(jax.devices())}
    return np.vectorize(known.__getitem__, otypes=[int])(devices).tolist()


def describe(array: jax.Array) -> Layout | None:
    """Returns None for an array that is placed as usual, or in a way that has no description."""
    placement = array.sharding
    is_usual = not array.committed or placement == sharding.replicated()
    if is_usual or not placement.device_set <= set(jax.devices()):
        return None
    if isinstance(placement, SingleDeviceSharding):
        return {"devices": positions(*placement.device_set), "memory_kind": placement.memory_kind}
    if not isinstance(placement, NamedSharding):
        return None
    if placement.spec.unreduced or placement.spec.reduced:
        raise ValueError(
            f"the state has an array that is placed as {placement.spec}. Reshard it to a "
            "PartitionSpec without reduced or unreduced axes."
        )
    return {
        "devices": positions(placement.mesh.devices),
        "axis_names": list(placement.mesh.axis_names),
        "axis_types": [kind.name for kind in placement.mesh.axis_types],
        "spec": [list(entry) if isinstance(entry, tuple) else entry for entry in placement.spec],
        "memory_kind": placement.memory_kind,
    }


def make_sharding(layout: Layout) -> jax.sharding.Sharding:
    devices = np.array(jax.devices())[np.array(layout["devices"])]
    if "spec" not in layout:
        return SingleDeviceSharding(devices, memory_kind=layout["memory_kind"])
    kinds = tuple(AxisType[name] for name in layout["axis_types"])
    mesh = Mesh(devices, tuple(layout["axis_names"]), axis_types=kinds)
    entries = (tuple(entry) if isinstance(entry, list) else entry for entry in layout["spec"])
    return NamedSharding(mesh, PartitionSpec(*entries), memory_kind=layout["memory_kind"])


def replicate(leaf: Any) -> Any:
    """Returns an array from any mesh as a copy on each device of the harness's mesh."""
    placement = getattr(leaf, "sharding", None)
    if not isinstance(placement, NamedSharding) or placement == sharding.replicated():
        return leaf
    # Between processes, JAX cannot gather an array and change the order of devices at once.
    whole = jax.device_put(leaf, NamedSharding(placement.mesh, PartitionSpec()))
    if placement.mesh == sharding.replicated().mesh:
        return whole
    own = whole.addressable_data(0)
    copies = [jax.device_put(own, device) for device in jax.local_devices()]
    return jax.make_array_from_single_device_arrays(leaf.shape, sharding.replicated(), copies)
