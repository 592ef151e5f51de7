"""Batches and metrics, for both frameworks."""

from algorithmic_efficiency import metrics
from algorithmic_efficiency.data.arrays import ArrayPipeline


class Pipeline(ArrayPipeline):
    def metrics(self, split: str) -> metrics.Metrics:
        return metrics.Classification()
