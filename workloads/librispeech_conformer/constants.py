"""The fixed numbers of the Conformer, for both frameworks."""

import math

import numpy as np

CONVOLUTION_TAPS = 5
# 1 / softplus(0), so that the learned factor of the queries starts at 1.
QUERY_FACTOR = 1 / math.log(2)


def position_code(frames: int, width: int) -> np.ndarray:
    """Sines and then cosines, of wavelengths from 2 pi to 20,000 pi frames."""
    angles = np.arange(frames)[:, None] * np.geomspace(1, 1e-4, width // 2)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)
