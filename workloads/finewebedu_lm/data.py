"""Cuts a split's stream of tokens into disjoint sequences."""

import numpy as np

from algorithmic_efficiency.data import pipeline
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.metrics import Metrics, text
from algorithmic_efficiency.workload_spec import WorkloadSpec

from . import VALIDATION_SEQUENCES


class Pipeline(pipeline.Pipeline):
    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        super().__init__(spec, prepared)
        self.num_outputs = prepared.info["vocab_size"]
        context = spec.model.context
        self._sequences = {"test": np.zeros((0, context + 1), np.uint16)}
        for split, most in (("train", None), ("validation", VALIDATION_SEQUENCES)):
            tokens = prepared.array(f"{split}/tokens")
            if not (count := len(tokens) // (context + 1)):
                raise InputError(
                    f"The {split} split has {len(tokens):,} tokens, and a sequence needs "
                    f"{context + 1:,}. Prepare more text, or set --workload_options=context=N."
                )
            self._sequences[split] = tokens[: count * (context + 1)].reshape(count, -1)[:most]

    def size(self, split: str) -> int:
        return len(self._sequences[split])

    def train_sample(self, seed: int, count: int) -> np.ndarray:
        """Returns evenly spaced sequences for any seed, because the documents are not shuffled."""
        return np.arange(count) * self.size("train") // count

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> pipeline.Batch:
        sequences = self._sequences[split][indices]
        shape = shard_size, sequences.shape[1] - 1
        inputs, targets = np.zeros((2, *shape), np.int64)
        weights = np.zeros(shape, bool)
        real = slice(len(indices))
        inputs[real], targets[real], weights[real] = sequences[:, :-1], sequences[:, 1:], True
        return {"inputs": inputs, "targets": targets, "weights": weights}

    def metrics(self, split: str) -> Metrics:
        return text.Perplexity()
