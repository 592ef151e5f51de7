"""`random_utils` of the official harness: JAX's keys in a JAX run, and NumPy's in a PyTorch run.

Outside a run they are JAX's if the process has imported jax and not torch.
"""

import sys
from typing import Any

import numpy as np

from algorithmic_efficiency.compat import current

_LIMIT = 2**31 - 1


def PRNGKey(seed: Any) -> Any:
    return _jax_random().PRNGKey(seed) if _uses_jax() else split(seed)[0]


def split(seed: Any, num: int = 2) -> Any:
    if _uses_jax():
        return _jax_random().split(seed, num)
    return _generator(seed).randint(_LIMIT, size=(num, 2), dtype=np.int32)


def fold_in(seed: Any, data: Any) -> Any:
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
