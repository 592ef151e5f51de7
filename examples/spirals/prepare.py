"""Makes the arrays."""

import numpy as np

from algorithmic_efficiency.data.recipe import generated
from algorithmic_efficiency.data.writer import Writer

from . import CLASSES


def make(output: Writer) -> None:
    random = np.random.RandomState(0)
    for split, size in {"train": 4000, "validation": 500, "test": 500}.items():
        arms, radii = random.randint(CLASSES, size=size), random.uniform(0.3, 3, size)
        angles = 2 * np.pi * arms / CLASSES + 2 * radii + random.normal(0, 0.2, size)
        points = radii[:, np.newaxis] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        output.append(f"{split}/inputs", points.astype(np.float32))
        output.append(f"{split}/targets", arms)


RECIPES = {"spirals": generated(make)}
