"""A ready-made pipeline for datasets whose examples all have the same shape."""

import numpy as np

from algorithmic_efficiency.data.pipeline import Batch, Pipeline
from algorithmic_efficiency.data.store import SPLITS, Prepared
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workload_spec import WorkloadSpec


class ArrayPipeline(Pipeline):
    """Serves the arrays `<split>/inputs` and `<split>/targets` in padded batches.

    Both have one row for each example. A subclass must define `metrics`, and may override
    `preprocess`. To read other arrays, set `inputs_array` and `targets_array`.

    Args:
        spec: The workload.
        prepared: Its data, with at least one example in each split. The test split is optional.

    Example:
        >>> from pathlib import Path
        >>> from algorithmic_efficiency import metrics
        >>> from algorithmic_efficiency.data.writer import writing
        >>> with writing(Path("toy"), "toy", origin={}) as output:
        ...     for split in SPLITS:
        ...         output.append(f"{split}/inputs", np.array([[10], [20], [30]], np.uint8))
        ...         output.append(f"{split}/targets", np.array([0, 1, 1]))
        >>> class Scaled(ArrayPipeline):
        ...     def preprocess(self, inputs):
        ...         return inputs / 10
        ...     def metrics(self, split):
        ...         return metrics.Classification()
        >>> batch = Scaled(None, Prepared(Path("toy"))).assemble("test", np.array([2, 0]), 3)
        >>> batch["inputs"].tolist(), batch["weights"].tolist()
        ([[3.0], [1.0], [0.0]], [True, True, False])
    """

    inputs_array = "inputs"
    targets_array = "targets"

    def __init__(self, spec: WorkloadSpec, prepared: Prepared) -> None:
        super().__init__(spec, prepared)
        for split in ("train", "validation"):
            if not prepared.has_split(split):
                raise InputError(
                    f"The data of {spec.name} has no {split} split. Make its recipe append "
                    f"{split}/{self.inputs_array} and {split}/{self.targets_array}."
                )
        splits = [split for split in SPLITS if split != "test" or prepared.has_split(split)]
        self._inputs = {s: prepared.array(f"{s}/{self.inputs_array}") for s in splits}
        self._targets = {s: prepared.array(f"{s}/{self.targets_array}") for s in splits}
        for split in splits:
            counts = len(self._inputs[split]), len(self._targets[split])
            if counts[0] != counts[1] or not counts[0]:
                raise InputError(
                    f"The {split} split of {spec.name} has {counts[0]} inputs and {counts[1]} "
                    "targets. Prepare as many of one as of the other, and at least one."
                )

    def preprocess(self, inputs: np.ndarray) -> np.ndarray:
        """Returns the model's inputs for these stored rows. By default, they are unchanged."""
        return inputs

    def size(self, split: str) -> int:
        return len(self._targets.get(split, ()))

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> Batch:
        return {
            "inputs": _padded(self.preprocess(self._inputs[split][indices]), shard_size),
            "targets": _padded(self._targets[split][indices], shard_size),
            "weights": np.arange(shard_size) < len(indices),
        }


def _padded(rows: np.ndarray, size: int) -> np.ndarray:
    """Returns `rows` as float32 or int64, padded with zeros to `size` rows."""
    padded = np.zeros((size, *rows.shape[1:]), np.float32 if rows.dtype.kind == "f" else np.int64)
    padded[: len(rows)] = rows
    return padded
