"""Batches of digits."""

import numpy as np

from algorithmic_efficiency import metrics
from algorithmic_efficiency.data.arrays import ArrayPipeline

from . import CLASSES, MEAN, STDDEV


class Pipeline(ArrayPipeline):
    inputs_array, targets_array = "images", "labels"
    num_outputs = CLASSES

    def preprocess(self, inputs: np.ndarray) -> np.ndarray:
        # The benchmark applies statistics of pixels in [0, 1] to pixels in [0, 255]. Its target
        # and budget were set that way.
        return (inputs[..., np.newaxis].astype(np.float32) - MEAN) / STDDEV

    def metrics(self, split: str) -> metrics.Metrics:
        return metrics.Classification()
