"""The pipeline of a workload whose examples all have one shape."""

import numpy as np

from algorithmic_efficiency.data.pipeline import Batch, Pipeline
from algorithmic_efficiency.data.store import SPLITS, Prepared
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workload_spec import WorkloadSpec


class ArrayPipeline(Pipeline):
    """Reads two arrays of each split, with a row for each example."""

    inputs_array = "inputs"
    targets_array = "targets"

    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        super().__init__(spec, prepared)
        self._inputs = {s: prepared.array(f"{s}/{self.inputs_array}") for s in SPLITS}
        self._targets = {s: prepared.array(f"{s}/{self.targets_array}") for s in SPLITS}
        for split in SPLITS:
            counts = len(self._inputs[split]), len(self._targets[split])
            if counts[0] != counts[1] or not counts[0]:
                raise InputError(
                    f"The {split} split of {spec.name} has {counts[0]} inputs and {counts[1]} "
                    "targets. Prepare as many of one as of the other, and at least one."
                )

    def preprocess(self, inputs: np.ndarray) -> np.ndarray:
        """From stored rows to what the model takes."""
        return inputs

    def size(self, split: str) -> int:
        return len(self._targets[split])

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> Batch:
        return {
            "inputs": _padded(self.preprocess(self._inputs[split][indices]), shard_size),
            "targets": _padded(self._targets[split][indices], shard_size),
            "weights": np.arange(shard_size) < len(indices),
        }


def _padded(rows: np.ndarray, size: int) -> np.ndarray:
    """In the types that both frameworks compute with."""
    padded = np.zeros((size, *rows.shape[1:]), np.float32 if rows.dtype.kind == "f" else np.int64)
    padded[: len(rows)] = rows
    return padded
