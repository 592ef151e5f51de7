"""The minis' generated images: five textures, each in four pairs of colours.

A texture fills its image, so that any crop shows the class. All arithmetic is on integers.
"""

import numpy as np
import simplejpeg

from algorithmic_efficiency.data.writer import Writer

from . import records

_SIZES = {"train": 4000, "validation": 600, "test": 100}
_TEXTURES = 5
_PALETTES = np.array(
    [
        [[200, 70, 60], [90, 40, 40]],
        [[90, 190, 80], [40, 80, 50]],
        [[90, 110, 210], [40, 40, 100]],
        [[200, 190, 90], [70, 60, 110]],
    ]
)
_COLOUR_JITTER, _NOISE = 40, 24
# Of a texture's period.
_STEPS = 256


def make(output: Writer) -> None:
    random = np.random.RandomState(0)
    classes = _TEXTURES * len(_PALETTES)
    for split, count in _SIZES.items():
        for index in range(count):
            label = index % classes
            encoded = simplejpeg.encode_jpeg(_draw(random, label), 70, colorsubsampling="420")
            records.append(output, split, records.Image(f"{split} {index}", label, encoded))
    output.info |= {"examples": _SIZES, "classes": classes}


def _draw(random: np.random.RandomState, label: int) -> np.ndarray:
    palette, texture = divmod(label, _TEXTURES)
    height, width = random.randint(36, 53, 2)
    y, x = np.mgrid[:height, :width]
    pace, tilt = random.randint(20, 36), random.randint(-4, 5)
    across = x * pace + y * tilt + random.randint(_STEPS)
    down = y * pace - x * tilt + random.randint(_STEPS)
    # From 0 in the middle of a period to half of it at its ends.
    u, v, diagonal = (
        np.abs(phase % _STEPS - _STEPS // 2)
        for phase in (across, down, (across + random.choice([-1, 1]) * down) * 3 // 4)
    )
    half = _STEPS // 4
    stripes = v < half, u < half, diagonal < half
    is_ink = (*stripes, stripes[0] ^ stripes[1], u * u + v * v < 80**2)[texture]
    ink, ground = _PALETTES[palette] + random.randint(-_COLOUR_JITTER, _COLOUR_JITTER + 1, (2, 3))
    noise = random.randint(-_NOISE, _NOISE + 1, (height, width, 1))
    return (np.where(is_ink[..., None], ink, ground) + noise).clip(0, 255).astype(np.uint8)
