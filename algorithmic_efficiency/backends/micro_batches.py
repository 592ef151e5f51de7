"""Dividing a batch into micro-batches, for the arrays of NumPy and of either framework.

With --micro_batches=K, each device's part of a batch is K shards: those that K ranks would get.
Micro-batch k is shard k of every device.
"""

from typing import Any

import numpy as np

from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.data.pipeline import Batch, Pipeline
from algorithmic_efficiency.errors import InputError


def stack(tree: Any, count: int, devices: int = 1) -> Any:
    """Returns every array with a new first axis, which numbers the `count` micro-batches."""

    def divide(array: Any, path: str) -> Any:
        rows, *rest = array.shape
        if rows % (count * devices):
            raise InputError(
                f"--micro_batches={count} cannot divide the {rows} rows of {path} equally on "
                f"{devices} device(s). Give model_fn whole batches, or drop the flag."
            )
        by_device = array.reshape(devices, count, rows // (count * devices), *rest)
        return by_device.swapaxes(0, 1).reshape(count, rows // count, *rest)

    return nesting.map_leaves(
        lambda leaf, path: divide(leaf, path) if has_rows(leaf) else leaf, tree, "batch"
    )


def unstack(tree: Any, devices: int = 1) -> Any:
    """Undoes `stack`."""

    def join(array: Any, _path: str) -> Any:
        count, rows, *rest = array.shape
        by_device = array.reshape(count, devices, rows // devices, *rest)
        return by_device.swapaxes(0, 1).reshape(count * rows, *rest)

    return nesting.map_leaves(lambda leaf, path: leaf if leaf is None else join(leaf, path), tree)


def take(stacked: Any, number: Any) -> Any:
    """Returns one micro-batch of the result of `stack`."""
    return nesting.map_leaves(lambda leaf, _: leaf[number] if has_rows(leaf) else leaf, stacked)


def has_rows(leaf: Any) -> bool:
    """Returns False for a scalar, which belongs to every micro-batch."""
    return getattr(leaf, "ndim", 0) > 0


def stack_batch(pipeline: Pipeline, batch: Batch, count: int, devices: int = 1) -> Batch:
    """Returns `stack` of a batch, with any indices into its rows made to suit the micro-batches."""
    return stack(pipeline.for_micro_batches(batch, count, devices), count, devices)


def check_pipeline(pipeline: Pipeline) -> None:
    """Raises InputError unless dividing a batch gives back the shards that were joined."""
    shard = pipeline.assemble("train", np.arange(1), 1)
    second = take(stack_batch(pipeline, pipeline.join([shard, shard]), 2), 1)
    pairs = zip(nesting.leaves(shard), nesting.leaves(second), strict=True)
    if not all(np.array_equal(own, found, equal_nan=True) for own, found in pairs):
        raise InputError(
            f"{pipeline.spec.name} cannot run in micro-batches, since its Pipeline.join does more "
            "than concatenate. Undo that in Pipeline.for_micro_batches, or drop --micro_batches."
        )


def next_count(device_batch_size: int, count: int) -> int | None:
    """Returns the least count, of at least twice `count`, that divides the batch, if any does."""
    candidates = range(2 * count, device_batch_size + 1)
    return next((n for n in candidates if device_batch_size % n == 0), None)
