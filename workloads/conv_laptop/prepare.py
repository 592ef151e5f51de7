"""Cuts four colour photographs that scikit-image ships into tiles."""

import numpy as np

from algorithmic_efficiency.data.recipe import Bundled
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import require_extra
from algorithmic_efficiency.workloads._laptop.packages import shipped

from . import COLOURS, TILE

_PACKAGE = "scikit-image==0.26.0"
# PNG files alone: JPEG decoders differ in their rounding.
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "ihc")
_VALIDATION_TILES = 40


def _tiles(name: str) -> np.ndarray:
    path = shipped("conv_laptop", "skimage", f"data/{name}.png", _PACKAGE)
    require_extra("laptop", "Making conv_laptop", "PIL")
    from PIL import Image

    with Image.open(path) as image:
        pixels = np.asarray(image.convert("RGB"))
    rows, columns = pixels.shape[0] // TILE, pixels.shape[1] // TILE
    grid = pixels[: rows * TILE, : columns * TILE].reshape(rows, TILE, columns, TILE, COLOURS)
    return grid.swapaxes(1, 2).reshape(-1, TILE, TILE, COLOURS)


def _make(output: Writer) -> None:
    tiles = np.concatenate([_tiles(name) for name in _PHOTOGRAPHS])
    # RandomState, unlike Generator, promises the same stream in every NumPy release.
    members = np.split(np.random.RandomState(0).permutation(len(tiles)), [-_VALIDATION_TILES])
    for split, rows in zip(("train", "validation"), members, strict=True):
        output.append(f"{split}/tiles", tiles[rows])


RECIPES = {
    "conv_laptop": Bundled(
        make=_make,
        content_hash="1d5ae175b543cc8427412ba23d0a8a5abf046e32cf638aa5b562b0cf17fbe933",
        package=_PACKAGE,
    )
}
