"""A made-up click log in Criteo's format, by integer arithmetic alone.

A click depends on single tokens, on the counts, and on pairs of tokens. Only the dot products of
looked-up vectors express the last well.
"""

import numpy as np

from . import CATEGORIES, COUNTS

# Of each column, in turn.
_TOKEN_KINDS = (24, 12, 30, 8, 16, 3, 20, 40)
_PAIRS = ((0, 1), (2, 3), (4, 6), (7, 8), (9, 10), (11, 12), (14, 16), (17, 18))
_RANK = 2
_THRESHOLD = 60


def click_log(count: int) -> bytes:
    random = np.random.RandomState(0)

    def draw(low: int, high: int, *shape: int) -> np.ndarray:
        return random.randint(low, high, shape, dtype=np.int64)

    fields, tastes = [], []
    score = draw(-20, 21, 3, count).sum(axis=0)
    for _ in range(COUNTS):
        # Heavy-tailed, sometimes negative and sometimes missing, as the real ones are.
        bits = draw(0, 10, count)
        values = (draw(0, 1 << 10, count) >> (10 - bits)) - 1
        is_missing = draw(0, 8, count) == 0
        fields.append(np.where(is_missing, "", values.astype(str)))
        score += draw(-2, 3) * np.where(is_missing, -4, bits - 4)
    for column in range(CATEGORIES):
        kinds = _TOKEN_KINDS[column % len(_TOKEN_KINDS)]
        tokens = np.array([f"{number:08x}" for number in draw(0, 1 << 32, kinds - 1)] + [""])
        chosen = draw(0, kinds, 2, count).min(axis=0)
        fields.append(tokens[chosen])
        score += draw(-8, 9, kinds)[chosen]
        tastes.append(draw(-6, 7, kinds, _RANK)[chosen])
    for first, second in _PAIRS:
        score += (tastes[first] * tastes[second]).sum(axis=1)
    columns = [field.tolist() for field in (np.where(score > _THRESHOLD, "1", "0"), *fields)]
    return "".join("\t".join(line) + "\n" for line in zip(*columns, strict=True)).encode()
