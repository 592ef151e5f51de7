"""The batches and metrics of a defined workload, in NumPy."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.data import draws
from algorithmic_efficiency.data.pipeline import Batch, Draw, Pipeline
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.defined.definition import DefinedWorkload, explaining
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.metrics import Metrics, Rows
from algorithmic_efficiency.workload_spec import WorkloadSpec


class OwnData(Prepared):
    """Stands in for prepared data, of which a defined workload has none."""

    def __init__(self, content_hash: str) -> None:
        self._hash, self.unofficial_reason = content_hash, None

    @property
    def content_hash(self) -> str:
        return self._hash


class DefinedPipeline(Pipeline):
    def __init__(self, definition: DefinedWorkload, spec: WorkloadSpec, prepared: Prepared) -> None:
        super().__init__(spec, prepared)
        self.definition, self.splits = definition, definition.splits()
        self.allows_threads = not self.splits["train"].is_random
        # The workload sets these once it has made its model.
        self.check_targets: Callable[[str, np.ndarray], None] = lambda split, targets: None
        self.to_framework: Callable[[np.ndarray], Any] = np.asarray
        # The model's outputs, with any value at each leaf.
        self.output_nesting: Any = None

    def size(self, split: str) -> int:
        return self.splits[split].count if split in self.splits else 0

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> Batch:
        # Padded with a real example, which no model or loss can object to.
        padded = np.zeros(shard_size, np.int64)
        padded[: len(indices)] = indices
        return self._batch(split, padded, None, len(indices))

    def assemble_training(self, indices: np.ndarray, shard_size: int, draw: Draw) -> Batch:
        seeds = None
        if self.splits["train"].is_random:
            seeds = draws.uniforms(draw.seed, draw.position, len(indices), 1)[:, 0] * 2**32
        return self._batch("train", indices, seeds, shard_size)

    def _batch(self, split: str, indices: np.ndarray, seeds: Any, count: int) -> Batch:
        inputs, targets = self.splits[split].take(indices, seeds)
        self.check_targets(split, targets)
        return {"inputs": inputs, "targets": targets, "weights": np.arange(len(indices)) < count}

    def join(self, shards: Sequence[Batch]) -> Batch:
        return nesting.combine(np.concatenate, shards)

    def metrics(self, split: str) -> Metrics:
        return _Metrics(self)


class _Metrics:
    """Averages what the device has computed, and gives the user's metrics the whole split."""

    def __init__(self, pipeline: DefinedPipeline) -> None:
        self._pipeline, self._definition = pipeline, pipeline.definition

    def collect(self, outputs: Any, shard: Mapping[str, Any], count: int) -> Rows:
        rows = {name: values[:count] for name, values in outputs["sums"].items()}
        if self._definition.metrics:
            rows["targets"] = shard["targets"][:count]
            for number, leaf in enumerate(nesting.leaves(outputs["outputs"])):
                rows[f"outputs {number}"] = leaf[:count]
        return rows

    def finalize(self, rows: Rows) -> dict[str, float]:
        total = float(rows["count"].sum(dtype=np.float64)) or math.nan
        results = {
            name: float(rows[name].sum(dtype=np.float64)) / total
            for name in self._definition.built_in_metrics
        }
        if not math.isfinite(results["loss"]):
            # A diverged model has no accuracy, and many metrics raise an error for NaN.
            return dict.fromkeys([*results, *self._definition.metrics], math.nan) | {
                "loss": results["loss"]
            }
        return results | {name: self._of_user(name, rows) for name in self._definition.metrics}

    def _of_user(self, name: str, rows: Rows) -> float:
        # Copies, in case a metric changes its arguments.
        convert = self._pipeline.to_framework
        leaves = (convert(rows[key].copy()) for key in rows if key.startswith("outputs "))
        outputs = nesting.map_leaves(lambda *_: next(leaves), self._pipeline.output_nesting)
        targets = rows["targets"]
        with explaining(f"The metric {name!r}"):
            result = self._definition.metrics[name](outputs, convert(targets.copy()))
            values = np.asarray(result.numpy() if hasattr(result, "numpy") else result)
        is_broadcast = values.shape[:2] == (len(targets),) * 2 != targets.shape[:2]
        if values.dtype.kind not in "biuf" or (is_broadcast and len(targets) > 1):
            found = f"the shape {values.shape}" if is_broadcast else f"{result!r:.80}"
            raise InputError(
                f"The metric {name!r} returns {found} for targets of shape {targets.shape}. "
                "Return one number, or one for each example."
            )
        return float(values.mean(dtype=np.float64))
