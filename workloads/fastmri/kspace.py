"""From a slice's measurements (k-space) to the model's input.

Undersampling drops whole columns. So the inverse transform down the columns and the crop to the
image's rows do not depend on the mask, and are done once, in preparation.
"""

import functools

import numpy as np

_ACCELERATION = 4
_CENTRE_PERCENT = 8
_WORD = 0xFFFFFFFF
# Below float32's own precision for the largest value.
_KEPT_BITS = 26


def image_rows(kspace: np.ndarray, side: int) -> np.ndarray:
    """Returns the middle `side` rows of each column's centred, orthonormal inverse FFT."""
    shifted = np.fft.ifftshift(kspace.astype(np.complex128), axes=0)
    rows = np.fft.ifft(shifted, axis=0, norm="ortho").take(_middle(len(kspace), side), axis=0)
    # On a fixed grid, the last bits, which differ between processors, do not reach the result.
    step = 2.0 ** (np.frexp(np.abs(rows.view(np.float64)).max())[1] - _KEPT_BITS)
    return (
        (np.rint(rows.view(np.float64) / step) * step + 0.0).astype(np.float32).view(np.complex64)
    )


def undersampled_image(rows: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Returns the magnitude image, given `image_rows` and a random number for each column."""
    side, width = rows.shape
    # No shift before the transform: it would change only the phase.
    image = np.fft.ifft(rows * mask(uniforms), axis=1, norm="ortho")
    return np.abs(image.take(_middle(width, side), axis=1))


def _middle(length: int, side: int) -> np.ndarray:
    """Returns the indices in a plain FFT of the middle `side` values of the centred one."""
    return np.fft.fftshift(np.arange(length))[(length - side) // 2 :][:side]


def mask(uniforms: np.ndarray) -> np.ndarray:
    """Returns which columns to keep: the central ones, and random others, a quarter on average."""
    width = len(uniforms)
    central = width * _CENTRE_PERCENT // 100
    kept = uniforms < np.float32((width / _ACCELERATION - central) / (width - central))
    kept[(width - central + 1) // 2 :][:central] = True
    return kept


def training_uniforms(seed: int, index: int, width: int) -> np.ndarray:
    # NumPy keeps the raw stream of a bit generator the same in every release.
    return (np.random.PCG64([seed, index]).random_raw(width) >> 40) * 2.0**-24


@functools.cache
def evaluation_uniforms(width: int) -> np.ndarray:
    """TensorFlow's stateless uniform float32 numbers for the seed (0, 0).

    Every validation and test slice has the mask that they give, and the targets hold only for it.
    """
    *key, high, higher = _philox([0, 0, 0, 0], 0x3EC8F720, 0x02461E29)
    blocks = [_philox([number, 0, high, higher], *key) for number in range(width // 4 + 1)]
    return (np.ravel(blocks)[:width] & ((1 << 23) - 1)) * 2.0**-23


def _philox(counter: list[int], key_0: int, key_1: int) -> list[int]:
    """Returns one block of Philox 4x32 with 10 rounds. NumPy has only the 64-bit variant."""
    for _ in range(10):
        high_0, low_0 = divmod(0xD2511F53 * counter[0], 1 << 32)
        high_1, low_1 = divmod(0xCD9E8D57 * counter[2], 1 << 32)
        counter = [high_1 ^ counter[1] ^ key_0, low_1, high_0 ^ counter[3] ^ key_1, low_0]
        key_0, key_1 = (key_0 + 0x9E3779B9) & _WORD, (key_1 + 0xBB67AE85) & _WORD
    return counter
