"""Helps the pipelines to make their shards."""

import numpy as np

from algorithmic_efficiency.data.draws import uniforms


def padded(rows: np.ndarray, shard_size: int) -> np.ndarray:
    """Returns a copy with rows of zeros after the given ones."""
    result = np.zeros((shard_size, *rows.shape[1:]), rows.dtype)
    result[: len(rows)] = rows
    return result


def fixed_uniforms(indices: np.ndarray, each: int) -> np.ndarray:
    """Returns `each` uniform numbers for each example, the same in every evaluation of any run."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    rows = [uniforms(0, int(run[0]), len(run), each) for run in runs if len(run)]
    return np.concatenate([np.zeros((0, each)), *rows])
