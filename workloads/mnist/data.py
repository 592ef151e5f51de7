"""Batches of digits."""

import numpy as np

from algorithmic_efficiency import metrics
from algorithmic_efficiency.data import pipeline
from algorithmic_efficiency.data.store import SPLITS, Prepared
from algorithmic_efficiency.workload_spec import WorkloadSpec

from . import CLASSES, MEAN, SIDE, STDDEV


class Pipeline(pipeline.Pipeline):
    num_outputs = CLASSES

    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        super().__init__(spec, prepared)
        self._images = {split: prepared.array(f"{split}/images") for split in SPLITS}
        self._labels = {split: prepared.array(f"{split}/labels") for split in SPLITS}

    def size(self, split: str) -> int:
        return len(self._labels[split])

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> pipeline.Batch:
        count = len(indices)
        inputs = np.zeros((shard_size, SIDE, SIDE, 1), np.float32)
        real = inputs[:count, :, :, 0]
        real[:] = self._images[split][indices]
        # The benchmark applies statistics of pixels in [0, 1] to pixels in [0, 255]. Its target
        # and budget were set that way.
        real -= MEAN
        real /= STDDEV
        targets = np.zeros(shard_size, np.int64)
        targets[:count] = self._labels[split][indices]
        return {"inputs": inputs, "targets": targets, "weights": np.arange(shard_size) < count}

    def metrics(self, split: str) -> metrics.Metrics:
        return metrics.Classification()
