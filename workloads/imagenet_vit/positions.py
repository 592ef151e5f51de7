"""The fixed code that tells each token where its patch lies."""

import numpy as np

from . import VitConfig

_TEMPERATURE = 10_000.0


def position_code(config: VitConfig) -> np.ndarray:
    """Returns the (tokens, width) position code: sines and cosines of column, then of row."""
    side = config.image_side // config.patch_side
    rows, columns = np.divmod(np.arange(side * side), side)
    frequencies = _TEMPERATURE ** -np.linspace(0, 1, config.width // 4)
    angles = [np.outer(place, frequencies) for place in (columns, rows)]
    return np.hstack([wave(a) for a in angles for wave in (np.sin, np.cos)]).astype(np.float32)
