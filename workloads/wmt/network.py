"""The parts of the Transformer that have no parameters, for the arrays of either framework."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.workload import BaseWorkload

# The keys of a batch that the model reads. The last four come only with packed rows.
_KEYS = (
    "inputs",
    "targets",
    "inputs_position",
    "targets_position",
    "inputs_segmentation",
    "targets_segmentation",
)


class Rates(NamedTuple):
    """Of dropout: on the attention probabilities, and everywhere else."""

    attention: Any = 0.0
    other: Any = 0.0


NO_DROPOUT = Rates()


class TwoDropoutRates(BaseWorkload):
    """A v0.5 search space may give the attention a rate of its own, as `aux_dropout_rate`."""

    def _dropout_rate(self, mode: spec.ForwardPassMode, given: Any) -> Rates:
        rate = super()._dropout_rate
        return Rates(
            rate(mode, self._aux_dropout_rate if given is None else given), rate(mode, given)
        )


def model_inputs(batch: Mapping[str, Any]) -> dict[str, Any]:
    return {key: batch[key] for key in _KEYS if batch.get(key) is not None}


def position_code(xp: Any, positions: Any, channels: Any) -> Any:
    """Returns the sinusoidal position code.

    `xp` is torch or jax.numpy, and `channels` counts up to half the model's width.
    """
    angles = positions[..., None] * xp.exp(channels * (-math.log(10_000) / (len(channels) - 1)))
    return xp.concatenate([xp.sin(angles), xp.cos(angles)], axis=-1)


def visible(rows: Mapping[str, Any], queries: str, keys: str, columns: Any = None) -> Any:
    """Returns the attention mask, of shape (rows, 1, queries or 1, keys).

    With `columns`, which numbers the positions, none sees a later one.
    """
    allowed = rows[keys][:, None, :] > 0
    if f"{keys}_segmentation" in rows:
        own, other = rows[f"{queries}_segmentation"], rows[f"{keys}_segmentation"]
        allowed = allowed & (own[:, :, None] == other[:, None, :])
    if columns is not None:
        allowed = allowed & (columns[:, None] >= columns)
    # Only padding can be left with nothing to see. Its output is unused, but must not be NaN.
    return (allowed | ~allowed.any(axis=-1, keepdims=True))[:, None]
