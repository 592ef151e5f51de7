"""RandAugment at magnitude 10, on square 8-bit RGB images.

Lengths in pixels are those for a side of 224, and shrink with a smaller image.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .._imagenet import SIDE

_LAYERS = 2
# For each layer: its operation, a sign and a point.
RANDOM_NUMBERS = 4 * _LAYERS

_FILL = 128
_STRENGTH, _DEGREES, _SHEAR, _SHIFT, _CUTOUT = 1.9, 30, 0.3, 100, 40
_LEVELS = np.arange(256)
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


class Chance(NamedTuple):
    sign: int
    # From 0 to 1.
    y: float
    x: float


Operation = Callable[[np.ndarray, Chance], np.ndarray]


def apply(
    image: np.ndarray, operations: Sequence[Operation], uniforms: Sequence[float]
) -> np.ndarray:
    """Returns the image after the operations that `uniforms` picks. It may overwrite `image`."""
    for start in range(0, RANDOM_NUMBERS, 4):
        which, sign, y, x = uniforms[start : start + 4]
        image = operations[int(which * len(operations))](
            image, Chance(1 if sign < 0.5 else -1, y, x)
        )
    return image


def _table(levels: np.ndarray) -> np.ndarray:
    return levels.clip(0, 255).astype(np.uint8)


def _mapping(levels: np.ndarray) -> Operation:
    table = _table(levels)
    return lambda image, _: cv2.LUT(image, table)


def _by_channel(levels_for: Callable[[np.ndarray], np.ndarray]) -> Operation:
    """Maps each channel by a table that is made from its histogram."""

    def operation(image: np.ndarray, _: Chance) -> np.ndarray:
        counts = (cv2.calcHist([image], [c], None, [256], [0, 256]).ravel() for c in range(3))
        tables = np.stack([levels_for(count.astype(np.int64)) for count in counts], axis=-1)
        return cv2.LUT(image, _table(tables)[np.newaxis])

    return operation


def _stretched(counts: np.ndarray) -> np.ndarray:
    low, high = np.flatnonzero(counts)[[0, -1]]
    return (_LEVELS - low) * 255 // (high - low) if high > low else _LEVELS


def _equalised(counts: np.ndarray) -> np.ndarray:
    step = (counts.sum() - counts[np.flatnonzero(counts)[-1]]) // 255
    return (np.cumsum(counts) - counts + step // 2) // step if step else _LEVELS


def _away_from(level: int) -> np.ndarray:
    return level + _STRENGTH * (_LEVELS - level)


def _blend(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    # The results are multiples of 0.1, so this offset turns OpenCV's rounding into truncation.
    return cv2.addWeighted(image, _STRENGTH, other, 1 - _STRENGTH, -0.45)


def _color(image: np.ndarray, _: Chance) -> np.ndarray:
    return _blend(image, cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))


def _contrast(image: np.ndarray, _: Chance) -> np.ndarray:
    grey = int(cv2.mean(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))[0])
    return cv2.LUT(image, _table(_away_from(grey)))


def _sharpness(image: np.ndarray, _: Chance) -> np.ndarray:
    # Truncated likewise. These results are multiples of 1/13.
    smooth = cv2.filter2D(image, -1, _SMOOTHING, delta=-6 / 13)
    image[1:-1, 1:-1] = _blend(image, smooth)[1:-1, 1:-1]
    return image


def _warp(image: np.ndarray, *source: tuple[float, float, float]) -> np.ndarray:
    """Warps the image by a 2 x 3 matrix that maps an output pixel's (x, y, 1) to its source."""
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    matrix = np.array(source, np.float64)
    return cv2.warpAffine(image, matrix, image.shape[:2], flags=flags, borderValue=(_FILL,) * 3)


def _rotate(image: np.ndarray, chance: Chance) -> np.ndarray:
    angle, centre = math.radians(chance.sign * _DEGREES), (len(image) - 1) / 2
    cos, sin = math.cos(angle), math.sin(angle)
    return _warp(image, (cos, -sin, centre * (1 - cos + sin)), (sin, cos, centre * (1 - cos - sin)))


def _shift(image: np.ndarray, chance: Chance) -> int:
    return chance.sign * (_SHIFT * len(image) // SIDE)


def _cutout(image: np.ndarray, chance: Chance) -> np.ndarray:
    reach, y, x = (
        _CUTOUT * len(image) // SIDE,
        int(chance.y * len(image)),
        int(chance.x * len(image)),
    )
    image[max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach] = _FILL
    return image


DEFINED: dict[str, Operation] = {
    "autocontrast": _by_channel(_stretched),
    "equalize": _by_channel(_equalised),
    "invert": _mapping(255 - _LEVELS),
    "posterize": _mapping(_LEVELS & 0xF0),
    # At this magnitude it inverts the levels from 256 up.
    "solarize": lambda image, _: image,
    "solarize_add": _mapping(np.where(_LEVELS < 128, _LEVELS + 110, _LEVELS)),
    "color": _color,
    "contrast": _contrast,
    "brightness": _mapping(_away_from(0)),
    "sharpness": _sharpness,
    "rotate": _rotate,
    "shear_x": lambda image, chance: _warp(image, (1, chance.sign * _SHEAR, 0), (0, 1, 0)),
    "shear_y": lambda image, chance: _warp(image, (1, 0, 0), (chance.sign * _SHEAR, 1, 0)),
    "translate_x": lambda image, chance: _warp(image, (1, 0, _shift(image, chance)), (0, 1, 0)),
    "translate_y": lambda image, chance: _warp(image, (1, 0, 0), (0, 1, _shift(image, chance))),
    "cutout": _cutout,
}
OPERATIONS = {
    "defined": DEFINED,
    # There the threshold of 256 wraps to 0, and the mean grey is the count of pixels over 256.
    "official_jax": DEFINED
    | {"solarize": DEFINED["invert"], "contrast": _mapping(_away_from(196))},
}
