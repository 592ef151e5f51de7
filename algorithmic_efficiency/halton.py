"""AlgoPerf's quasirandom points: a scrambled, shifted Halton sequence."""

from typing import Any

import numpy as np

_PRIMES = [n for n in range(2, 992) if all(n % divisor for divisor in range(2, int(n**0.5) + 1))]
_FIRST_INDEX = 101
MAX_DIMENSIONS = len(_PRIMES)


def generate_search(search_space: Any, num_trials: int) -> list[Any]:
    """The official entry point: the hyperparameters that a run's trials get, in their order."""
    # Here, because tuning imports this module.
    from algorithmic_efficiency import tuning

    return list(map(tuning.as_hyperparameters, tuning.points_of(search_space, num_trials)))


def coordinates(dimensions: int, count: int) -> list[tuple[float, ...]]:
    """`count` points in the unit cube. Asking for more points leaves the first ones as they are."""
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
