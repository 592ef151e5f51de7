"""Seeds and random keys. Each is a function of a seed and a position, so resuming changes none."""

import enum
import secrets
import zlib

import numpy as np

_STEPS_PER_BLOCK = 1024


class Purpose(enum.IntEnum):
    """Each use of randomness in a trial gets a stream of its own."""

    DATA = 0
    OPTIMIZER = 1
    MODEL = 2
    STEPS = 3
    EVAL_SAMPLE = 4
    GLOBAL_GENERATORS = 5


def draw_seed() -> int:
    return secrets.randbits(31)


def of_trial(base_seed: int, trial: int) -> int:
    """Returns the default seed of trial number `trial` in a run with this --rng_seed."""
    return derive_seed(base_seed, trial)


def of_study(base_seed: int, study: int, workload: str) -> int:
    """Returns the --rng_seed of a study's runs on one workload.

    It does not depend on the submission, so competitors start from the same weights and see the
    same batches.
    """
    return derive_seed(base_seed, study, zlib.crc32(workload.encode()))


def derive_seed(seed: int, *path: int) -> int:
    """Returns a seed that is independent of those for other paths."""
    return int(_words(seed, path, 1)[0])


def key(seed: int, purpose: Purpose, dtype: type) -> np.ndarray:
    """Returns the pair of numbers that submissions get as `rng`."""
    return _words(seed, (purpose,), 2).astype(dtype)


def permutation(seed: int, epoch: int, size: int) -> np.ndarray:
    # NumPy keeps RandomState's stream the same in every release, but not Generator's.
    return np.random.RandomState([seed, epoch]).permutation(size)


class StepKeys:
    """Each step's keys for data_selection, update_params and prepare_for_eval, in that order.

    They are made many steps at a time, which keeps their cost off the clock.
    """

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


def _words(seed: int, path: tuple[int, ...], count: int) -> np.ndarray:
    # Official logs have negative seeds, which SeedSequence rejects.
    entropy = 2 * abs(seed) + (seed < 0)
    # 31 bits fit both JAX's uint32 keys and the int32 keys of PyTorch submissions.
    return np.random.SeedSequence(entropy, spawn_key=path).generate_state(count) >> 1
