"""What a workload's `data.py` supplies: how examples become fixed-shape shards, and its metrics.

A shard is one device's part of a batch. Order, sharding and resuming are in streams.py.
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
    """Where a training shard lies in the stream.

    Random choices must be a function of the seed and a position, so that they are the same after a
    resume and for any number of devices and workers.
    """

    seed: int
    # Of the shard's first example, counted from the start of the stream.
    position: int
    # The same for the global batch, and the examples of all its shards.
    batch_position: int
    batch: Sequence[np.ndarray]


class Pipeline(abc.ABC):
    # The width of the model's last layer.
    num_outputs: int
    # True where one core cannot keep up with a GPU. The pipeline then fills its shards through
    # `workers.each`, with code that spends its time outside the interpreter's lock.
    has_costly_examples = False
    # A trial sets this. No batch may depend on the number.
    workers = Workers()
    # The global size of a training batch, for an `order` that depends on it. A trial sets this.
    batch_size = 32

    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        self.spec = spec
        self.prepared = prepared

    @abc.abstractmethod
    def size(self, split: str) -> int: ...

    def order(self, seed: int, epoch: int, offset: int) -> Iterator[np.ndarray]:
        """An epoch of the train split, without its first `offset` examples, in pieces."""
        yield seeds.permutation(seed, epoch, self.size("train"))[offset:]

    def train_sample(self, seed: int, count: int) -> np.ndarray:
        """The examples of the train split that are evaluated."""
        return np.sort(seeds.permutation(seed, 0, self.size("train"))[:count])

    def capacity(self, shard_size: int) -> int:
        """The most examples that a training shard holds. More than its size if rows are packed."""
        return shard_size

    def fit(self, split: str, indices: np.ndarray, shard_size: int) -> int:
        """How many of these examples, from the first, go in one shard. At least one."""
        return min(len(indices), shard_size)

    def fit_training(self, indices: np.ndarray, shard_size: int, position: int) -> int:
        """As `fit`, of `capacity` examples, the first of which is at `position` in the stream."""
        return self.fit("train", indices, shard_size)

    @abc.abstractmethod
    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> Batch:
        """These examples, which may be none, and then padding up to the shard's fixed shapes."""

    def assemble_training(self, indices: np.ndarray, shard_size: int, draw: Draw) -> Batch:
        """As `assemble`, with what only training gets: augmentation and packing."""
        return self.assemble("train", indices, shard_size)

    def join(self, shards: Sequence[Batch]) -> Batch:
        """The shards of several devices as one batch, along the first axis."""
        return {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}

    @abc.abstractmethod
    def metrics(self, split: str) -> Metrics: ...
