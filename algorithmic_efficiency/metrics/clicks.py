"""The loss of click prediction, whose splits are too large to keep a value for each example."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from algorithmic_efficiency.metrics import Rows


class ClickLoss:
    """Computes the mean binary cross-entropy. Each shard contributes only a sum and a count."""

    def collect(self, outputs: np.ndarray, shard: Mapping[str, Any], count: int) -> Rows:
        logits = outputs.reshape(-1)[:count].astype(np.float64)
        with np.errstate(invalid="ignore", under="ignore"):
            losses = np.logaddexp(0, np.where(shard["targets"][:count] > 0, -logits, logits))
        return {"summed": losses.sum(keepdims=True), "count": np.array([count])}

    def finalize(self, rows: Rows) -> dict[str, float]:
        return {"loss": float(rows["summed"].sum() / rows["count"].sum())}
