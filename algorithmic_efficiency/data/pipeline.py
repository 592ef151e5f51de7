"""The base class for a workload's data.py, which turns examples into batches and metrics.

A shard is one device's part of a batch. Shuffling, sharding and resuming are in streams.py.
"""

import abc
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from algorithmic_efficiency.data.prefetch import Workers
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.metrics import Metrics
from algorithmic_efficiency.rules import seeds
from algorithmic_efficiency.workload_spec import WorkloadSpec

# `inputs`, `targets` and `weights`. The last is boolean, and false on padding.
Batch = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Draw:
    """The seed and position from which a training shard's augmentation takes its randomness.

    Derive every random choice from these. The batches are then the same after resuming, and for any
    number of devices and workers.

    Args:
        seed: The seed of the training stream.
        position: How many examples of the stream come before this shard.
        batch_position: How many come before the global batch, for a choice that the whole batch
            shares, such as the weight of mixup.
        batch: The example indices of every shard of the global batch.

    Example:
        >>> from algorithmic_efficiency.data.draws import uniforms
        >>> draw = Draw(seed=0, position=64, batch_position=64, batch=[np.array([5, 9, 2])])
        >>> is_mirrored = uniforms(draw.seed, draw.position, examples=3, each=1) < 0.5
        >>> is_mirrored.shape
        (3, 1)
    """

    seed: int
    position: int
    batch_position: int
    batch: Sequence[np.ndarray]


class Pipeline(abc.ABC):
    """Makes NumPy batches from prepared data, for both frameworks.

    A subclass defines `size`, `assemble` and `metrics`. If all examples have the same shape,
    `ArrayPipeline` already has the first two.

    Args:
        spec: The workload.
        prepared: Its data. `prepared.array(name)` returns an array that the recipe wrote.

    Example:
        >>> from algorithmic_efficiency import metrics
        >>> class Parity(Pipeline):
        ...     def size(self, split):
        ...         return 100
        ...     def assemble(self, split, indices, shard_size):
        ...         numbers = np.pad(indices, (0, shard_size - len(indices)))
        ...         is_real = np.arange(shard_size) < len(indices)
        ...         return {"inputs": numbers, "targets": numbers % 2, "weights": is_real}
        ...     def metrics(self, split):
        ...         return metrics.Classification()
        >>> batch = Parity(spec=None, prepared=None).assemble("train", np.array([7, 4]), 3)
        >>> batch["targets"].tolist(), batch["weights"].tolist()
        ([1, 0, 0], [True, True, False])
    """

    # The width of the model's last layer.
    num_outputs: int
    # Set this if one core cannot make batches fast enough for a GPU. Then fill each shard through
    # `workers.each`, with code that releases the GIL.
    has_costly_examples = False
    # False if making a batch draws from the global random generators, which the step also uses.
    allows_threads = True
    # The harness sets this before training. No batch may depend on the number of workers.
    workers = Workers()
    # The global training batch size, for an `order` that depends on it. The harness sets this too.
    batch_size = 32

    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        self.spec = spec
        self.prepared = prepared

    @abc.abstractmethod
    def size(self, split: str) -> int:
        """Returns the number of examples in the split, or 0 if there is no test split."""

    def order(self, seed: int, epoch: int, offset: int) -> Iterator[np.ndarray]:
        """Yields one epoch's example indices, in one or more arrays, without the first `offset`."""
        yield seeds.permutation(seed, epoch, self.size("train"))[offset:]

    def train_sample(self, seed: int, count: int) -> np.ndarray:
        """Returns the indices of the `count` training examples that an evaluation uses."""
        return np.sort(seeds.permutation(seed, 0, self.size("train"))[:count])

    def capacity(self, shard_size: int) -> int:
        """Returns the most examples that a training shard holds. Packed rows hold several."""
        return shard_size

    def fit(self, split: str, indices: np.ndarray, shard_size: int) -> int:
        """Returns how many of the first of these examples fit in one shard: at least one."""
        return min(len(indices), shard_size)

    def fit_training(self, indices: np.ndarray, shard_size: int, position: int) -> int:
        """Returns how many of the first of these examples fit in one training shard.

        `indices` has `capacity` examples, and the first is at `position` in the stream.
        """
        return self.fit("train", indices, shard_size)

    @abc.abstractmethod
    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> Batch:
        """Returns a shard with these examples, padded to the same shapes as every other shard.

        Args:
            split: "train", "validation" or "test".
            indices: The examples' indices in the split. It may be empty.
            shard_size: The batch size of one device.
        """

    def assemble_training(self, indices: np.ndarray, shard_size: int, draw: Draw) -> Batch:
        """Returns a training shard. Override this to add augmentation or packing to `assemble`."""
        return self.assemble("train", indices, shard_size)

    def join(self, shards: Sequence[Batch]) -> Batch:
        """Concatenates the shards of several devices along the first axis."""
        return {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}

    def for_micro_batches(self, batch: Batch, count: int, devices: int) -> Batch:
        """Returns the batch with any indices into its rows renumbered for micro-batches.

        Override this if `join` renumbers them. The arrays may be those of either framework.

        Args:
            batch: The join of `count` consecutive shards for each device.
            count: The number of micro-batches. Micro-batch k is the join of each device's shard k.
            devices: The number of devices whose shards are in the batch.
        """
        return batch

    @abc.abstractmethod
    def metrics(self, split: str) -> Metrics:
        """Returns the object that computes the split's metrics."""
