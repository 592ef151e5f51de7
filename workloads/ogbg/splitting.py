"""Dividing molecules 80/10/10 into train, validation and test."""

from collections.abc import Sequence

import numpy as np

from algorithmic_efficiency.data.store import SPLITS


def _cuts(count: int) -> list[int]:
    return [count * 8 // 10, count * 9 // 10]


def at_random(count: int, random: np.random.RandomState) -> dict[str, np.ndarray]:
    return dict(zip(SPLITS, np.split(random.permutation(count), _cuts(count)), strict=True))


def by_scaffold(scaffolds: Sequence[str]) -> dict[str, np.ndarray]:
    """Splits as OGB does: each group, largest first, goes to the first split that has room."""
    groups: dict[str, list[int]] = {}
    for index, scaffold in enumerate(scaffolds):
        groups.setdefault(scaffold, []).append(index)
    train_end, validation_end = _cuts(len(scaffolds))
    train: list[int] = []
    validation: list[int] = []
    test: list[int] = []
    for group in sorted(groups.values(), key=lambda group: (len(group), group[0]), reverse=True):
        if len(train) + len(group) <= train_end:
            train += group
        elif len(train) + len(validation) + len(group) <= validation_end:
            validation += group
        else:
            test += group
    return {
        split: np.array(sorted(members), np.int64)
        for split, members in zip(SPLITS, (train, validation, test), strict=True)
    }
