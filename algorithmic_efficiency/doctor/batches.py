"""Batches as JSON, so that a model can run without its data and the packages that make it.

Small arrays, such as ids and lengths, are stored. Images and audio are replaced by seeded noise.
"""

from typing import Any

import numpy as np

from algorithmic_efficiency.data.pipeline import Batch, Pipeline
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.metrics import Metrics
from algorithmic_efficiency.workload_spec import WorkloadSpec

_MAX_STORED_VALUES = 2000


def as_json(value: Any) -> Any:
    """Returns a description of a batch, or of a part of one, for `from_json`."""
    if isinstance(value, dict):
        return {"dict": {name: as_json(item) for name, item in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": [*map(as_json, value)], "class": type(value).__name__}
    array = {"dtype": value.dtype.name, "shape": list(value.shape)}
    if value.size > _MAX_STORED_VALUES:
        return array | {"deviation": float(f"{value.std():.2g}")}
    # As text, a float32 takes no more digits than it needs.
    as_number = float if value.dtype.kind == "f" else int
    numbers = [as_number(str(item) if as_number is float else item) for item in value.ravel()]
    return array | {"values": numbers}


def from_json(stored: Any, spec: WorkloadSpec) -> Any:
    if "dict" in stored:
        return {name: from_json(item, spec) for name, item in stored["dict"].items()}
    if "tuple" in stored:
        items = tuple(from_json(item, spec) for item in stored["tuple"])
        if stored["class"] == "tuple":
            return items
        return getattr(registry.workload_module(spec, "data"), stored["class"])(*items)
    if "values" in stored:
        return np.array(stored["values"], stored["dtype"]).reshape(stored["shape"])
    noise = np.random.RandomState(0).uniform(-(3**0.5), 3**0.5, stored["shape"])
    return (stored["deviation"] * noise).astype(stored["dtype"])


class OneBatch(Pipeline):
    """Gives a workload what it needs to build its model. Every batch is the same one."""

    def __init__(self, spec: WorkloadSpec, batch: Batch, num_outputs: int) -> None:
        self.spec, self.batch, self.num_outputs = spec, batch, num_outputs

    def size(self, split: str) -> int:
        return len(self.batch["weights"])

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> Batch:
        return self.batch

    def metrics(self, split: str) -> Metrics:
        raise TypeError("One stored batch has no splits to evaluate.")
