"""What a workload's `data.py` supplies: how examples become fixed-shape shards, and its metrics.

A shard is one device's part of a batch. Order, sharding and resuming are in streams.py.
"""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.metrics import Metrics
from algorithmic_efficiency.workload_spec import WorkloadSpec

# `inputs`, `targets` and `weights`. The last is boolean, and false on padding.
Batch = dict[str, Any]


class Pipeline(abc.ABC):
    # The width of the model's last layer.
    num_outputs: int

    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        self.spec = spec
        self.prepared = prepared

    @abc.abstractmethod
    def size(self, split: str) -> int: ...

    def fit(self, split: str, indices: np.ndarray, shard_size: int) -> int:
        """How many of these examples, from the first, go in one shard. At least one."""
        return min(len(indices), shard_size)

    @abc.abstractmethod
    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> Batch:
        """These examples, which may be none, and then padding up to the shard's fixed shapes."""

    def join(self, shards: Sequence[Batch]) -> Batch:
        """The shards of several devices as one batch, along the first axis."""
        return {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}

    @abc.abstractmethod
    def metrics(self, split: str) -> Metrics: ...
