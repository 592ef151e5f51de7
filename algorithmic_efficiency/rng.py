"""Seeds and keys. Each is a function of the run's seed, the trial and the step, and of no more."""

import enum
import secrets

import numpy as np

_STEPS_PER_BLOCK = 1024


class Purpose(enum.IntEnum):
    DATA = 0
    OPTIMIZER = 1
    MODEL = 2
    STEPS = 3
    EVAL_SAMPLE = 4
    GLOBAL_GENERATORS = 5


def draw_seed() -> int:
    return secrets.randbits(31)


def _words(seed: int, path: tuple[int, ...], count: int) -> np.ndarray:
    # Official logs have negative seeds, which SeedSequence rejects.
    entropy = 2 * abs(seed) + (seed < 0)
    # 31 bits fit both JAX's uint32 keys and the int32 keys of PyTorch submissions.
    return np.random.SeedSequence(entropy, spawn_key=path).generate_state(count) >> 1


def derive_seed(seed: int, *path: int) -> int:
    return int(_words(seed, path, 1)[0])


def key(seed: int, purpose: Purpose, dtype: type) -> np.ndarray:
    return _words(seed, (purpose,), 2).astype(dtype)


def permutation(seed: int, epoch: int, size: int) -> np.ndarray:
    # NumPy keeps RandomState's stream the same in every release, but not Generator's.
    return np.random.RandomState([seed, epoch]).permutation(size)


class StepKeys:
    """The keys for data selection, the update and prepare_for_eval, made many steps at a time."""

    def __init__(self, seed: int, dtype: type) -> None:
        self._seed, self._dtype = seed, dtype
        self._block = -1
        self._keys: np.ndarray = np.empty(0)

    def __getitem__(self, step: int) -> np.ndarray:
        block, row = divmod(step, _STEPS_PER_BLOCK)
        if block != self._block:
            words = _words(self._seed, (Purpose.STEPS, block), _STEPS_PER_BLOCK * 6)
            self._block, self._keys = block, words.astype(self._dtype).reshape(-1, 3, 2)
        return self._keys[row]
