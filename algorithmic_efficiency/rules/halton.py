"""AlgoPerf's quasirandom points: a scrambled, shifted Halton sequence."""

import numpy as np

_PRIMES = [n for n in range(2, 992) if all(n % divisor for divisor in range(2, int(n**0.5) + 1))]
_FIRST_INDEX = 101
MAX_DIMENSIONS = len(_PRIMES)


def coordinates(dimensions: int, count: int) -> list[tuple[float, ...]]:
    """Returns `count` points in the unit cube. Asking for more does not change the first ones."""
    return list(zip(*(_axis(base, count) for base in _PRIMES[-dimensions:]), strict=True))


def _axis(base: int, count: int) -> list[float]:
    random = np.random.RandomState(base)
    scrambled = [0, *(1 + random.permutation(base - 1)).tolist()]
    shift = random.random_sample()
    values = []
    for index in range(_FIRST_INDEX, _FIRST_INDEX + count):
        value, denominator = 0.0, 1
        while index:
            index, digit = divmod(index, base)
            denominator *= base
            value += scrambled[digit] / denominator
        values.append((value + shift) % 1)
    return values
