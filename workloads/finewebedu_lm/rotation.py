"""The rotary position code, for the arrays of either framework."""

import math
from typing import Any

from . import EPSILON

_BASE = 500_000


def turned_to_unit_length(xp: Any, vectors: Any, positions: Any, pairs: Any) -> Any:
    """Turns adjacent channels of float32 queries or keys: (rows, positions, heads, channels).

    `xp` is torch or jax.numpy. `positions` and `pairs` count the positions and half the channels.
    """
    angles = positions[:, None, None] * xp.exp(pairs * (-math.log(_BASE) / len(pairs)))
    cos, sin = xp.cos(angles), xp.sin(angles)
    paired = vectors.reshape(*vectors.shape[:-1], -1, 2)
    first, second = paired[..., 0], paired[..., 1]
    # The halves stay apart. Queries and keys are reordered alike, which keeps their products.
    turned = xp.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)
    return turned / (xp.linalg.norm(turned, axis=-1, keepdims=True) + EPSILON)
