"""The metrics of every workload, computed in NumPy for both frameworks."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

Rows = Mapping[str, np.ndarray]


class Metrics(Protocol):
    """The two methods that compute a split's metrics. Any object that has them will do.

    `collect` runs on each shard, and `finalize` runs once on what all shards gave. So the result
    does not depend on the batch size or the number of devices.

    Example:
        >>> class MeanSquaredError:
        ...     def collect(self, outputs, shard, count):
        ...         return {"squared": (outputs[:count] - shard["targets"][:count]) ** 2}
        ...     def finalize(self, rows):
        ...         return {"loss": float(rows["squared"].mean())}
        >>> metrics, shard = MeanSquaredError(), {"targets": np.array([1.0, 2.0, 0.0])}
        >>> metrics.finalize(metrics.collect(np.array([1.0, 4.0, 9.0]), shard, count=2))
        {'loss': 2.0}
    """

    def collect(self, outputs: Any, shard: Mapping[str, Any], count: int) -> Rows:
        """Returns named arrays with one row for each real example of a shard.

        For a very large split, it may instead return one row of sums for the whole shard.

        Args:
            outputs: The model's outputs for the shard, as NumPy arrays.
            shard: What `Pipeline.assemble` returned.
            count: The number of real examples, which come first. The rest is padding.
        """

    def finalize(self, rows: Rows) -> dict[str, float]:
        """Returns the metrics by name.

        Args:
            rows: The arrays from `collect`, concatenated over the split in its stored order.
        """


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Returns the sigmoid in the precision of `logits`, without overflow."""
    with np.errstate(under="ignore"):
        decayed = np.exp(-np.abs(logits))
        return np.where(logits >= 0, 1, decayed) / (1 + decayed)


def _transposed(array: np.ndarray, block: int = 256) -> np.ndarray:
    """Returns a contiguous transpose. Copying in blocks uses the CPU's cache better than NumPy."""
    result = np.empty(array.shape[::-1], array.dtype)
    for start in range(0, len(array), block):
        result[:, start : start + block] = array[start : start + block].T
    return result


def mean_average_precision(scores: np.ndarray, labels: np.ndarray, known: np.ndarray) -> float:
    """Returns the mean over tasks of the average precision, as scikit-learn defines it.

    A task's value is the mean, over its positives, of the precision among the examples that score
    at least as high. So tied scores count together. Tasks with no known positive are left out.

    Args:
        scores: The predictions, with shape (examples, tasks).
        labels: The same shape, and above 0 for a positive.
        known: The same shape, and False where the label is missing.
    """
    precisions = []
    by_task = map(_transposed, (scores, known, known & (labels > 0)))
    for task_scores, is_known, is_positive in zip(*by_task, strict=True):
        ranked = np.sort(task_scores.compress(is_known))
        if ranked.size and np.isnan(ranked[-1]):
            return math.nan
        positives = np.sort(task_scores.compress(is_positive))
        if positives.size:
            all_above = ranked.size - ranked.searchsorted(positives)
            positives_above = positives.size - positives.searchsorted(positives)
            precisions.append(np.mean(positives_above / all_above))
    return float(np.mean(precisions)) if precisions else math.nan


class Classification:
    """Computes cross-entropy (`loss`) and top-1 `accuracy`.

    The outputs are logits of shape (examples, classes), and the targets are class ids.

    Example:
        >>> metrics, shard = Classification(), {"targets": np.array([0, 0])}
        >>> logits = np.array([[2.0, 0.0], [0.0, 2.0]])
        >>> results = metrics.finalize(metrics.collect(logits, shard, count=2))
        >>> round(results["loss"], 3), results["accuracy"]
        (1.127, 0.5)
    """

    def collect(self, outputs: np.ndarray, shard: Mapping[str, Any], count: int) -> Rows:
        logits, labels = outputs[:count].astype(np.float64), shard["targets"][:count]
        with np.errstate(invalid="ignore", under="ignore"):
            shifted = logits - logits.max(axis=1, keepdims=True)
            loss = np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(count), labels]
        # argmax takes NaN for the largest, which would give a diverged model an accuracy.
        correct = np.where(np.isnan(loss), np.nan, logits.argmax(axis=1) == labels)
        return {"loss": loss, "accuracy": correct}

    def finalize(self, rows: Rows) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in rows.items()}


@dataclasses.dataclass(frozen=True)
class MultiLabel:
    """Computes `loss`, `accuracy` and `mean_average_precision` over many binary tasks.

    The logits, targets and weights all have the shape (examples, tasks). A weight of 0 marks a
    missing label.

    Args:
        official_subset: If set, the mean average precision of only the first so many examples is
            reported too, as `mean_average_precision_official_subset`.

    Example:
        >>> shard = {"targets": np.array([[1], [0], [1]]), "weights": np.array([[1], [1], [0]])}
        >>> metrics, logits = MultiLabel(), np.array([[1.0], [2.0], [3.0]])
        >>> results = metrics.finalize(metrics.collect(logits, shard, count=3))
        >>> results["accuracy"], results["mean_average_precision"]
        (0.5, 0.5)
    """

    official_subset: int | None = None

    def collect(self, outputs: np.ndarray, shard: Mapping[str, Any], count: int) -> Rows:
        logits = outputs[:count].astype(np.float32)
        labels, known = shard["targets"][:count] > 0, shard["weights"][:count] != 0
        with np.errstate(invalid="ignore", under="ignore"):
            loss = np.logaddexp(0, np.where(labels, -logits, logits).astype(np.float64))
        return {
            "loss": np.where(known, loss, 0).sum(axis=1),
            "correct": (known & ((logits > 0) == labels)).sum(axis=1),
            # The benchmark ranks float32 probabilities, so very large logits tie.
            "scores": sigmoid(logits),
            "labels": labels,
            "known": known,
        }

    def finalize(self, rows: Rows) -> dict[str, float]:
        ranking = rows["scores"], rows["labels"], rows["known"]
        total = np.count_nonzero(rows["known"]) or math.nan
        loss = float(rows["loss"].sum() / total)
        results = {
            "loss": loss,
            "accuracy": math.nan if math.isnan(loss) else float(rows["correct"].sum() / total),
            "mean_average_precision": mean_average_precision(*ranking),
        }
        if self.official_subset is not None:
            subset = (array[: self.official_subset] for array in ranking)
            results["mean_average_precision_official_subset"] = mean_average_precision(*subset)
        return results
