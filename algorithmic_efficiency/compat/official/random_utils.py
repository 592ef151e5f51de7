"""`random_utils` of the official harness: JAX's keys in a JAX run, and NumPy's in a PyTorch run.

Outside a run they are JAX's if the process has imported jax and not torch.
"""

import sys
from typing import Any

import numpy as np

from algorithmic_efficiency.compat import current

_LIMIT = 2**31 - 1


def PRNGKey(seed: Any) -> Any:
    """Returns a random key, which is a pair of integers.

    Args:
        seed: An integer.

    Example:
        >>> PRNGKey(0).shape
        (2,)
    """
    return _jax_random().PRNGKey(seed) if _uses_jax() else split(seed)[0]


def split(seed: Any, num: int = 2) -> Any:
    """Returns new keys that are independent of each other.

    Args:
        seed: A key.
        num: How many keys to return.

    Example:
        >>> split(PRNGKey(0), 3).shape
        (3, 2)
    """
    if _uses_jax():
        return _jax_random().split(seed, num)
    return _generator(seed).randint(_LIMIT, size=(num, 2), dtype=np.int32)


def fold_in(seed: Any, data: Any) -> Any:
    """Returns a new key that depends on a key and a number.

    Args:
        seed: A key.
        data: An integer, such as the step or the rank.

    Example:
        >>> key = PRNGKey(0)
        >>> np.array_equal(fold_in(key, 1), fold_in(key, 2))
        False
    """
    if _uses_jax():
        return _jax_random().fold_in(seed, data)
    return [_generator(seed).randint(_LIMIT, dtype=np.int32), data]


def _generator(seed: Any) -> np.random.RandomState:
    # A number and a list of one number seed RandomState differently.
    words = [int(word) % _LIMIT for word in seed] if np.ndim(seed) else int(seed) % _LIMIT
    return np.random.RandomState(words)


def _uses_jax() -> bool:
    if current.framework is None:
        return "jax" in sys.modules and "torch" not in sys.modules
    return current.framework == "jax"


def _jax_random() -> Any:
    return sys.modules["jax"].random
