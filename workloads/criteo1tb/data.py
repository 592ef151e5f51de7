"""Batches of impressions: runs of consecutive lines, from pieces of the logs in random order.

There are billions of lines, so nothing here holds a number for each of them.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from algorithmic_efficiency.data import pipeline
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.metrics.clicks import ClickLoss
from algorithmic_efficiency.rules import seeds
from algorithmic_efficiency.workload_spec import WorkloadSpec

from . import CATEGORIES, COUNTS

# In which the arrays `inputs` and `labels` hold the splits, as the logs do.
STORED_ORDER = ("train", "test", "validation")
_INDICES_AT_ONCE = 1 << 16


@dataclasses.dataclass(frozen=True)
class _Pass:
    """The first `length` lines of the pieces in some order. A slice gives the lines' numbers."""

    # Of each piece: its first line, and where it begins in the pass. The latter also has the end.
    starts: np.ndarray
    positions: np.ndarray
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, wanted: slice) -> np.ndarray:
        begin, end, _ = wanted.indices(self.length)
        lengths = np.diff(self.positions.clip(begin, end))
        return np.arange(begin, end) + np.repeat(self.starts - self.positions[:-1], lengths)


class Pipeline(pipeline.Pipeline):
    num_outputs = 1

    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        super().__init__(spec, prepared)
        bounds = itertools.pairwise(prepared.array("split_offsets").tolist())
        self._lines = dict(zip(STORED_ORDER, itertools.starmap(range, bounds), strict=True))
        self._pieces = prepared.array("piece_offsets")

    def size(self, split: str) -> int:
        return len(self._lines[split])

    def order(self, seed: int, epoch: int, offset: int) -> Iterator[np.ndarray]:
        whole = self._pass(seed, epoch, self.size("train"))
        for start in range(offset, len(whole), _INDICES_AT_ONCE):
            yield whole[start : start + _INDICES_AT_ONCE]

    def train_sample(self, seed: int, count: int) -> Any:
        """Returns an object with a length and slices, which is all that evaluation needs."""
        return self._pass(seed, 0, min(count, self.size("train")))

    def _pass(self, seed: int, epoch: int, length: int) -> _Pass:
        order = seeds.permutation(seed, epoch, len(self._pieces) - 1)
        positions = np.concatenate([[0], np.diff(self._pieces)[order].cumsum()])
        return _Pass(self._pieces[order], positions, length)

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> pipeline.Batch:
        inputs = np.zeros((shard_size, COUNTS + CATEGORIES), np.float32)
        labels = np.zeros(shard_size, np.uint8)
        breaks = np.flatnonzero(np.diff(indices) != 1) + 1
        for begin, end in itertools.pairwise([0, *breaks, len(indices)] if len(indices) else []):
            first = self._lines[split][indices[begin]]
            self.prepared.read_into("inputs", first, inputs[begin:end])
            self.prepared.read_into("labels", first, labels[begin:end])
        return {
            "inputs": inputs,
            "targets": labels.astype(np.float32),
            "weights": np.arange(shard_size) < len(indices),
        }

    def metrics(self, split: str) -> ClickLoss:
        return ClickLoss()
