"""Batches of sequences of tokens."""

import numpy as np

from algorithmic_efficiency.data import pipeline
from algorithmic_efficiency.metrics import Metrics, text
from algorithmic_efficiency.workloads._laptop.batches import padded

from . import CONTEXT, VOCABULARY


class Pipeline(pipeline.Pipeline):
    num_outputs = VOCABULARY

    def size(self, split: str) -> int:
        return 0 if split == "test" else len(self.prepared.array(f"{split}/sequences"))

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> pipeline.Batch:
        tokens = self.prepared.array(f"{split}/sequences")[indices].astype(np.int64)
        return {
            "inputs": padded(tokens[:, :-1], shard_size),
            "targets": padded(tokens[:, 1:], shard_size),
            "weights": padded(np.ones((len(indices), CONTEXT), bool), shard_size),
        }

    def metrics(self, split: str) -> Metrics:
        return text.Perplexity()
