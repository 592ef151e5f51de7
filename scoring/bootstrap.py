"""Confidence intervals for scores, from scoring all submissions again on resampled studies."""

import dataclasses
from collections.abc import Hashable, Sequence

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
    study_seeds: Sequence[Sequence[Sequence[int | None]]] | None = None,
) -> np.ndarray:
    """Returns scores of shape (draws, submissions), from the studies' times on each workload.

    `study_seeds` has the seed of each study, in the shape of `studies`. Submissions that ran a
    workload on the same seeds had the same luck in their weights and batches, so each draw takes
    the same seeds for all of them. All others are resampled separately, whatever their studies are
    called.
    """
    groups = _groups(studies, study_seeds)
    rng = np.random.default_rng(seed)
    batches = []
    for start in range(0, draws, _DRAWS_AT_ONCE):
        count = min(_DRAWS_AT_ONCE, draws - start)
        times = np.full((count, len(studies), len(studies[0])), np.inf)
        for group in groups:
            size = len(next(iter(group.values())))
            chosen = rng.integers(size, size=(count, size))
            for (submission, workload), costs in group.items():
                drawn = np.sort((np.sort(costs) if len(group) == 1 else costs)[chosen], axis=1)
                middle = drawn[:, (size - 1) // 2] + drawn[:, size // 2]
                times[:, submission, workload] = middle / 2
        batches.append(profiles.scores(profiles.ratios(times, bases), integral))
    return np.concatenate(batches)


def _groups(
    studies: Sequence[Sequence[Sequence[float]]],
    study_seeds: Sequence[Sequence[Sequence[int | None]]] | None,
) -> list[dict[tuple[int, int], np.ndarray]]:
    """Returns the times that are resampled together, by submission and workload, in seed order."""
    groups: dict[Hashable, dict[tuple[int, int], np.ndarray]] = {}
    for submission, row in enumerate(studies):
        for workload, costs in enumerate(row):
            given = study_seeds[submission][workload] if study_seeds else ()
            seeds = [seed for seed in given if seed is not None]
            if len(costs) and len(set(seeds)) == len(costs):
                group = groups.setdefault((workload, frozenset(seeds)), {})
                group[submission, workload] = np.array(costs)[np.argsort(seeds)]
            elif len(costs):
                groups[submission, workload] = {(submission, workload): np.array(costs)}
    return list(groups.values())


def summarize(scores: np.ndarray) -> Uncertainty:
    low, high = np.quantile(scores, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    beats = np.array([(column[:, None] > scores).mean(axis=0) for column in scores.T])
    return Uncertainty(low, high, scores.std(axis=0), beats)
