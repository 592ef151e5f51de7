"""Which part of an image is used, and its resizing. A window is (top, left, height, width)."""

import functools

import cv2
import numpy as np
from scipy import sparse

# The kernel behind `csr_array @ dense`. Unlike the Python code around it, it releases the GIL.
_csr_matvecs = getattr(getattr(sparse, "_sparsetools", None), "csr_matvecs", None)

_ATTEMPTS = 10
_RATIOS = 3 / 4, 4 / 3
_MIN_AREA, _MIN_COVERED = 0.08, 0.1
# What `random_windows` takes for each image.
RANDOM_NUMBERS = 2 * _ATTEMPTS + 2


def central_windows(sizes: np.ndarray) -> np.ndarray:
    """Returns each image's central square, of 7/8 of its shorter side.

    `sizes` has a height and a width in each row. A window is (top, left, height, width).
    """
    side = np.maximum(sizes.min(axis=1, keepdims=True) * 7 // 8, 1)
    return np.hstack([(sizes - side + 1) // 2, side, side])


def random_windows(sizes: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Returns a random window for each image: the first of ten attempts that fits.

    Each attempt draws an aspect ratio and then a height. If none fits, the central window is used.
    """
    full_height, full_width = sizes[:, :1].astype(np.int64), sizes[:, 1:].astype(np.int64)
    area = full_height * full_width
    for_ratio, for_height, for_place = np.split(uniforms, [_ATTEMPTS, 2 * _ATTEMPTS], axis=1)
    ratio = _RATIOS[0] + (_RATIOS[1] - _RATIOS[0]) * for_ratio
    # The greatest height whose rounded width still fits.
    tallest = np.minimum(np.ceil((full_width + 0.5) / ratio) - 1, full_height)
    shortest = np.minimum(np.rint(np.sqrt(_MIN_AREA * area / ratio)), tallest)
    height = shortest + np.floor(for_height * (tallest - shortest + 1))
    width = np.rint(height * ratio)
    fits = (height * width >= _MIN_COVERED * area) & (width <= full_width)

    rows, first = np.arange(len(sizes)), fits.argmax(axis=1)
    shape = np.stack([height[rows, first], width[rows, first]], axis=1).astype(np.int64)
    corner = (for_place * (sizes - shape + 1)).astype(np.int64)
    # The benchmark's sampler reports failure by returning the whole image, so both fall back.
    found = fits.any(axis=1) & (shape != sizes).any(axis=1)
    return np.where(found[:, None], np.hstack([corner, shape]), central_windows(sizes))


def resize(pixels: np.ndarray, side: int, mirrored: bool) -> np.ndarray:
    """Resizes to (side, side, 3) floats, bicubically, with no antialiasing and no clipping.

    No imaging library has this filter. Pillow's antialiases, and OpenCV's is a sharper cubic.
    """
    height, width, _ = pixels.shape
    columns = cv2.transpose(pixels).astype(np.float32).reshape(width, -1)
    columns = _resample(columns, side, mirrored)
    rows = cv2.transpose(columns.reshape(side, height, 3)).reshape(height, -1)
    return _resample(rows, side, False).reshape(side, side, 3)


def _resample(rows: np.ndarray, side: int, reverse: bool) -> np.ndarray:
    length, width = rows.shape
    weights, columns, starts = _weights(length, side, reverse)
    if _csr_matvecs is None:
        return sparse.csr_array((weights, columns, starts), (side, length)) @ rows
    result = np.zeros((side, width), np.float32)
    _csr_matvecs(side, length, width, starts, columns, weights, rows, result)
    return result


@functools.lru_cache(maxsize=2048)
def _weights(length: int, side: int, reverse: bool) -> tuple[np.ndarray, ...]:
    """Returns the (side, length) CSR matrix that resamples one axis with Keys' kernel, a = -0.5."""
    centres = (np.arange(side) + 0.5) * length / side - 0.5
    centres = centres[::-1, None] if reverse else centres[:, None]
    taps = np.floor(centres) + np.arange(-1, 3)
    x = np.abs(taps - centres)
    weights = np.where(x <= 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    # At a border, the taps that remain share the whole weight.
    weights *= (taps >= 0) & (taps < length)
    weights /= weights.sum(axis=1, keepdims=True)
    columns = taps.clip(0, length - 1).astype(np.int32).ravel()
    starts = np.arange(0, 4 * side + 1, 4, dtype=np.int32)
    return weights.astype(np.float32).ravel(), columns, starts
