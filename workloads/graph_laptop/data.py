"""Batches of molecules, each padded to the same number of atoms."""

from collections.abc import Sequence

import numpy as np

from algorithmic_efficiency import metrics
from algorithmic_efficiency.data import pipeline
from algorithmic_efficiency.workloads._laptop.batches import padded

from . import TASKS


class Pipeline(pipeline.Pipeline):
    num_outputs = TASKS

    def size(self, split: str) -> int:
        return 0 if split == "test" else len(self.prepared.array(f"{split}/labels"))

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> pipeline.Batch:
        atoms, orders, labels = (
            padded(self.prepared.array(f"{split}/{name}")[indices], shard_size)
            for name in ("atoms", "orders", "labels")
        )
        bonds = (orders > 0).astype(np.float32)
        return {
            "inputs": {
                "atoms": atoms.astype(np.int64),
                "bonds": bonds,
                # 0 for a single bond, 0.5 for an aromatic, 1 for a double and 2 for a triple one.
                "extra_orders": orders.astype(np.float32) / 2 - bonds,
            },
            "targets": labels.astype(np.float32),
            "weights": padded(np.ones((len(indices), TASKS), bool), shard_size),
        }

    def join(self, shards: Sequence[pipeline.Batch]) -> pipeline.Batch:
        rest = [{name: shard[name] for name in ("targets", "weights")} for shard in shards]
        return {"inputs": super().join([shard["inputs"] for shard in shards]), **super().join(rest)}

    def metrics(self, split: str) -> metrics.Metrics:
        return metrics.MultiLabel()
