"""Batches of digits, each under a random affine map."""

import numpy as np

from algorithmic_efficiency import metrics
from algorithmic_efficiency.data import pipeline
from algorithmic_efficiency.data.draws import uniforms
from algorithmic_efficiency.workloads._laptop.batches import fixed_uniforms, padded

from . import CLASSES, SIDE

# Coordinates are integers in this many parts of a pixel, so that every machine rounds alike.
_BITS = 8
_ONE = 2**_BITS
# The most by which an entry of the matrix differs from the identity's, and the largest shift.
_WARP, _SHIFT_PIXELS = 0.2, 1.5
_LIMITS = _ONE * np.array([_WARP, _WARP, _SHIFT_PIXELS])
_DRAWS = 6
_MEAN, _STDDEV = 33, 78


class Pipeline(pipeline.Pipeline):
    num_outputs = CLASSES

    def size(self, split: str) -> int:
        return 0 if split == "test" else len(self.prepared.array(f"{split}/labels"))

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> pipeline.Batch:
        return self._shard(split, indices, fixed_uniforms(indices, _DRAWS), shard_size)

    def assemble_training(
        self, indices: np.ndarray, shard_size: int, draw: pipeline.Draw
    ) -> pipeline.Batch:
        draws = uniforms(draw.seed, draw.position, len(indices), _DRAWS)
        return self._shard("train", indices, draws, shard_size)

    def _shard(
        self, split: str, indices: np.ndarray, draws: np.ndarray, shard_size: int
    ) -> pipeline.Batch:
        images, labels = (self.prepared.array(f"{split}/{name}") for name in ("images", "labels"))
        pixels = (warped(images[indices], draws).astype(np.float32) - _MEAN) / _STDDEV
        return {
            "inputs": padded(pixels[..., None], shard_size),
            "targets": padded(labels[indices].astype(np.int64), shard_size),
            "weights": np.arange(shard_size) < len(indices),
        }

    def metrics(self, split: str) -> metrics.Metrics:
        return metrics.Classification()


def warped(images: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Returns the images under affine maps, by the nearest pixel. Draws of 0.5 change nothing."""
    maps = np.rint((2 * draws.reshape(-1, 2, 3) - 1) * _LIMITS + _ONE * np.eye(2, 3))
    by_row, by_column, shift = maps.astype(np.int16).T[..., None, None]
    offsets = np.arange(SIDE, dtype=np.int16) - SIDE // 2
    # In a frame of one black pixel, which stands for everything outside the image.
    centre = (SIDE // 2 + 1) * _ONE + _ONE // 2
    source = (by_row * offsets[:, None] + shift + centre) + by_column * offsets
    rows, columns = (source >> _BITS).clip(0, SIDE + 1)
    framed = np.pad(images, ((0, 0), (1, 1), (1, 1)))
    starts = np.arange(len(images))[:, None, None] * (SIDE + 2) ** 2
    return framed.take(starts + (rows * (SIDE + 2) + columns))
