"""Batches of damaged crops, with the clean ones as their targets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from algorithmic_efficiency.data import pipeline
from algorithmic_efficiency.data.draws import uniforms
from algorithmic_efficiency.metrics import Metrics, Rows
from algorithmic_efficiency.workloads._laptop.batches import fixed_uniforms, padded

from . import COLOURS, SIDE, TILE

_ACROSS = TILE // SIDE
_CROPS_PER_TILE = _ACROSS**2
# For each pixel: the noise of each colour, and whether it is missing.
_DAMAGE_DRAWS = SIDE * SIDE * (COLOURS + 1)
# Pixels lie between -2 and 2, and the noise is uniform within plus or minus this.
_NOISE = 0.25
_MISSING = 0.5


class SquaredError:
    def collect(self, outputs: np.ndarray, shard: Mapping[str, Any], count: int) -> Rows:
        with np.errstate(invalid="ignore"):
            errors = outputs[:count].astype(np.float64) - shard["targets"][:count]
        return {"loss": np.square(errors).mean(axis=(1, 2, 3))}

    def finalize(self, rows: Rows) -> dict[str, float]:
        return {"loss": float(rows["loss"].mean())}


class Pipeline(pipeline.Pipeline):
    """An example is one of the nine crops that cover a tile. In training it lies anywhere in it."""

    num_outputs = COLOURS

    def size(self, split: str) -> int:
        return 0 if split == "test" else len(self._tiles(split)) * _CROPS_PER_TILE

    def _tiles(self, split: str) -> np.ndarray:
        return self.prepared.array(f"{split}/tiles")

    def assemble(self, split: str, indices: np.ndarray, shard_size: int) -> pipeline.Batch:
        corners = SIDE * np.stack(np.divmod(indices % _CROPS_PER_TILE, _ACROSS), axis=1)
        crops = self._crops(split, indices, corners[..., None] + np.arange(SIDE))
        return _damaged(crops, fixed_uniforms(indices, _DAMAGE_DRAWS), shard_size)

    def assemble_training(
        self, indices: np.ndarray, shard_size: int, draw: pipeline.Draw
    ) -> pipeline.Batch:
        draws = uniforms(draw.seed, draw.position, len(indices), 4 + _DAMAGE_DRAWS)
        corners = (draws[:, :2, None] * (TILE - SIDE + 1)).astype(int)
        steps = np.where(draws[:, 2:4, None] < 0.5, np.arange(SIDE), np.arange(SIDE)[::-1])
        return _damaged(self._crops("train", indices, corners + steps), draws[:, 4:], shard_size)

    def _crops(self, split: str, indices: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """`lines` has each crop's rows and columns in its tile, with shape (crops, 2, SIDE)."""
        tiles = indices[:, None, None] // _CROPS_PER_TILE
        return self._tiles(split)[tiles, lines[:, 0, :, None], lines[:, 1, None, :]]

    def metrics(self, split: str) -> Metrics:
        return SquaredError()


def _damaged(crops: np.ndarray, draws: np.ndarray, shard_size: int) -> pipeline.Batch:
    clean = (crops.astype(np.float32) - 128) / 64
    draws = draws.astype(np.float32).reshape(len(crops), SIDE, SIDE, COLOURS + 1)
    is_present = draws[..., COLOURS:] >= _MISSING
    noisy = clean + _NOISE * (2 * draws[..., :COLOURS] - 1)
    return {
        "inputs": padded(np.concatenate([noisy * is_present, is_present], axis=-1), shard_size),
        "targets": padded(clean, shard_size),
        "weights": np.arange(shard_size) < len(crops),
    }
