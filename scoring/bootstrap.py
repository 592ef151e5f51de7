"""Confidence intervals for scores, from scoring all submissions again on resampled studies."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from . import profiles

CONFIDENCE = 0.95
# Bounds the memory that a large pool needs.
_DRAWS_AT_ONCE = 1000


@dataclasses.dataclass(frozen=True)
class Uncertainty:
    low: np.ndarray
    high: np.ndarray
    deviation: np.ndarray
    # beats[a, b] is the share of draws in which a scores strictly more than b.
    beats: np.ndarray


def resampled_scores(
    studies: Sequence[Sequence[Sequence[float]]],
    bases: Sequence[int],
    integral: str,
    *,
    draws: int,
    seed: int,
) -> np.ndarray:
    """Returns scores of shape (draws, submissions), from the studies' times on each workload.

    Two studies with the same number are unrelated, so each submission's studies on each workload
    are resampled separately.
    """
    rng = np.random.default_rng(seed)
    batches = []
    for start in range(0, draws, _DRAWS_AT_ONCE):
        count = min(_DRAWS_AT_ONCE, draws - start)
        times = np.full((count, len(studies), len(studies[0])), np.inf)
        for submission, row in enumerate(studies):
            for workload, costs in enumerate(row):
                if size := len(costs):
                    drawn = np.sort(np.sort(costs)[rng.integers(size, size=(count, size))], axis=1)
                    middle = drawn[:, (size - 1) // 2] + drawn[:, size // 2]
                    times[:, submission, workload] = middle / 2
        batches.append(profiles.scores(profiles.ratios(times, bases), integral))
    return np.concatenate(batches)


def summarize(scores: np.ndarray) -> Uncertainty:
    low, high = np.quantile(scores, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    beats = np.array([(column[:, None] > scores).mean(axis=0) for column in scores.T])
    return Uncertainty(low, high, scores.std(axis=0), beats)
