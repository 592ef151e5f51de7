"""The small computations with which `algoeff doctor` tries JAX."""

import contextlib
import dataclasses
import importlib.metadata
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.builds import Build
from algorithmic_efficiency.backends.jax import sharding
from algorithmic_efficiency.data.pipeline import Batch


def build() -> Build:
    platforms = jax.config.values["jax_platforms"]
    hidden_by = f"JAX_PLATFORMS={platforms!r}" if platforms == "cpu" else None
    found = Build(framework="jax", version=jax.__version__, hidden_by=hidden_by)
    for cuda in ("13", "12"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            version = importlib.metadata.version(f"jax-cuda{cuda}-plugin")
            mismatched = None if version == importlib.metadata.version("jaxlib") else version
            return dataclasses.replace(found, cuda=cuda, mismatched_plug_in=mismatched)
    return found


def multiply_on_each_device(device_type: str, matrix: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Returns the name of each visible device, and the matrix's square as computed there."""
    copies = ((device.device_kind, jax.device_put(matrix, device)) for device in jax.devices())
    return [(name, np.asarray(copy @ copy)) for name, copy in copies]


def sum_over_devices(rows: jax.Array) -> list[np.ndarray]:
    """Sums a placed array with a row for each device. Returns each local device's copy."""
    total = jax.jit(lambda rows: rows.sum(axis=0), out_shardings=sharding.replicated())(rows)
    return [np.asarray(shard.data) for shard in total.addressable_shards]


def training_pass(
    workload: Any, batch: Batch, weights: Callable[[str, tuple[int, ...]], np.ndarray]
) -> tuple[Any, Any, dict[str, Any]]:
    """Returns the outputs, the summed loss and the gradients by name, without dropout."""

    def name_of(path: Any) -> str:
        return "/".join(entry.key for entry in path)

    key = np.zeros(2, workload.backend.key_dtype)
    # Only shapes, since compiling the initializers would take as long as the pass itself.
    shapes = jax.eval_shape(lambda: workload.init_model_fn(key, 0.0, 0.0))
    params = jax.tree.map_with_path(lambda path, s: weights(name_of(path), s.shape), shapes[0])
    # A training pass does not read the running statistics.
    state = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), shapes[1])

    def loss(params: Any, batch: Batch) -> tuple[jax.Array, Any]:
        outputs, _ = workload.model_fn(params, batch, state, spec.ForwardPassMode.TRAIN, key, False)
        return workload.loss_fn(batch["targets"], outputs, batch["weights"])["summed"], outputs

    (value, outputs), gradients = jax.jit(jax.value_and_grad(loss, has_aux=True))(params, batch)
    return outputs, value, {name_of(path): g for path, g in jax.tree.leaves_with_path(gradients)}
