"""The metrics of every workload, in NumPy, for both frameworks.

A metric works in two steps, so that it does not depend on how a split was cut up. `collect` turns
one shard's model outputs into arrays with a row for each real example. `finalize` gets those arrays
for the whole split, joined in its stored order. Where a split is huge, `collect` may give one row
of sums for the shard.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

Rows = Mapping[str, np.ndarray]


class Metrics(Protocol):
    def collect(self, outputs: Any, shard: Mapping[str, Any], count: int) -> Rows:
        """The first `count` examples of `shard` are real, and the rest is padding."""

    def finalize(self, rows: Rows) -> dict[str, float]: ...


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """In the precision of `logits`. The exponent is never positive, so nothing overflows."""
    with np.errstate(under="ignore"):
        decayed = np.exp(-np.abs(logits))
        return np.where(logits >= 0, 1, decayed) / (1 + decayed)


def _transposed(array: np.ndarray, block: int = 256) -> np.ndarray:
    """A contiguous copy. NumPy's own would fetch each cache line once for every value in it."""
    result = np.empty(array.shape[::-1], array.dtype)
    for start in range(0, len(array), block):
        result[:, start : start + block] = array[start : start + block].T
    return result


def mean_average_precision(scores: np.ndarray, labels: np.ndarray, known: np.ndarray) -> float:
    """Over the columns that have a known positive, of three (examples, tasks) arrays.

    A task's value is the mean, over its positives, of the precision among the examples that score
    at least as high. Tied scores thus enter together, as in scikit-learn.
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
    """Cross-entropy and top-1 accuracy, from logits and class ids."""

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
    """Cross-entropy, accuracy and mAP over many binary tasks, with some labels unknown."""

    # If set, the mAP of just this many leading examples is reported too.
    official_subset: int | None = None

    def collect(self, outputs: np.ndarray, shard: Mapping[str, Any], count: int) -> Rows:
        logits = outputs[:count].astype(np.float32)
        labels, known = shard["targets"][:count] > 0, shard["weights"][:count] != 0
        with np.errstate(invalid="ignore", under="ignore"):
            loss = np.logaddexp(0, np.where(labels, -logits, logits).astype(np.float64))
        return {
            "loss": np.where(known, loss, 0).sum(axis=1),
            "correct": (known & ((logits > 0) == labels)).sum(axis=1),
            # In float32, as the benchmark defines it: saturated scores tie.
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
