"""Batches of shifted, mirrored and normalised images."""

import numpy as np

from algorithmic_efficiency import metrics
from algorithmic_efficiency.data import draws
from algorithmic_efficiency.data.arrays import ArrayPipeline
from algorithmic_efficiency.data.pipeline import Batch, Draw

from . import CLASSES, MEAN, SIDE, STDDEV

_PADDING = 4
# As long as a row of pixels, since NumPy is slow to broadcast along an axis of three.
_SCALE = np.tile(1 / (255 * np.array(STDDEV)), (SIDE, 1)).astype(np.float32)
_SHIFT = np.tile(np.divide(MEAN, STDDEV), (SIDE, 1)).astype(np.float32)


class Pipeline(ArrayPipeline):
    inputs_array, targets_array = "images", "labels"
    num_outputs = CLASSES

    def preprocess(self, inputs: np.ndarray) -> np.ndarray:
        scaled = inputs * _SCALE
        return np.subtract(scaled, _SHIFT, out=scaled)

    def assemble_training(self, indices: np.ndarray, shard_size: int, draw: Draw) -> Batch:
        uniforms = draws.uniforms(draw.seed, draw.position, shard_size, 3)
        top, left = (uniforms[:, :2] * (2 * _PADDING + 1)).astype(int).T
        images, mirrored = self._inputs["train"][indices], uniforms[:, 2] < 0.5
        # The padding is even, so mirroring may as well come before the crop.
        images[mirrored] = images[mirrored, :, ::-1]
        padded = np.pad(images, ((0, 0), (_PADDING,) * 2, (_PADDING,) * 2, (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, (SIDE, SIDE, 3), axis=(1, 2, 3))
        return {
            "inputs": self.preprocess(windows[np.arange(shard_size), top, left, 0]),
            "targets": self._targets["train"][indices].astype(np.int64),
            "weights": np.ones(shard_size, bool),
        }

    def metrics(self, split: str) -> metrics.Metrics:
        return metrics.Classification()
