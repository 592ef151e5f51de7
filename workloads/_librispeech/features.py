"""From a waveform to what the networks read, for both frameworks.

`xp` is `torch` or `jax.numpy`. These functions use only what the two spell alike.
"""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import MEL_BINS, SAMPLE_RATE_HZ, SpeechConfig

Array = Any

FFT_SIZE = 512
_HOP, _WINDOW = 160, 400
_PRE_EMPHASIS = 0.97
_LOWEST_HZ, _HIGHEST_HZ = 125, 7600
_FLOOR = 1e-5
_MAX_TIME_MASK_SHARE, _MAX_FREQUENCY_MASK_BINS = 0.05, 27


class Constants(NamedTuple):
    window: Array
    filters: Array
    mean: Array
    stddev: Array


@functools.cache
def constants() -> Constants:
    def mel(hertz: Any) -> np.ndarray:
        return 1127 * np.log1p(hertz / 700)

    # A periodic Hann window, which also scales 16-bit samples to [-1, 1).
    window = (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(_WINDOW) / _WINDOW)) / 32768
    edges, spacing = np.linspace(mel(_LOWEST_HZ), mel(_HIGHEST_HZ), MEL_BINS + 2, retstep=True)
    bins = mel(np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE_HZ))
    filters = np.maximum(0, 1 - np.abs(bins[:, None] - edges[1:-1]) / spacing)
    statistics = json.loads(Path(__file__).with_name("mel_statistics.json").read_text())
    arrays = window, filters, statistics["mean"], statistics["stddev"]
    return Constants(*(np.asarray(array, np.float32) for array in arrays))


def frame_count(samples: int) -> int:
    # The benchmark's frame spans one sample more than it uses.
    return (samples - _WINDOW - 1) // _HOP + 1


def windowed_frames(
    xp: Any, fixed: Constants, audio: Array, paddings: Array
) -> tuple[Array, Array]:
    """Returns the frames (batch, frames, 400), and a mask (batch, frames) of the real ones."""
    rows, samples = audio.shape
    count = frame_count(samples)
    audio = audio * (1 - paddings)
    # The window is 0 at a frame's first sample, so it does not matter what precedes that, and
    # the signal can be pre-emphasised once in place of each frame.
    emphasised = audio[:, 1:] - _PRE_EMPHASIS * audio[:, :-1]
    silence = xp.zeros_like(audio[:, :_HOP])
    signal = xp.concatenate([silence[:, :1], emphasised, silence], axis=1)
    hops = signal[:, : (count + 2) * _HOP].reshape(rows, count + 2, _HOP)
    parts = hops[:, :-2], hops[:, 1:-1], hops[:, 2:, : _WINDOW - 2 * _HOP]
    return xp.concatenate(parts, axis=2) * fixed.window, 1 - paddings[:, : count * _HOP : _HOP]


def power_spectrum(xp: Any, frames: Array) -> Array:
    spectrum = xp.fft.rfft(frames, FFT_SIZE)
    return spectrum.real**2 + spectrum.imag**2


def log_mel(xp: Any, fixed: Constants, power: Array) -> Array:
    """Returns the normalised log-mel features, of shape (batch, frames, 80)."""
    return (xp.log(xp.clip(power @ fixed.filters, min=_FLOOR)) - fixed.mean) / fixed.stddev


def spec_augment(
    xp: Any,
    config: SpeechConfig,
    features: Array,
    real: Array,
    uniform: Callable[[tuple[int, ...]], Array],
) -> Array:
    """Zeroes random stretches of time and bands of frequency, anew for each utterance."""

    def covered(draws: Array, like: Array, extent: Array, widest: Array) -> Array:
        width = xp.floor(widest * draws[0])
        start = xp.floor(draws[1] * (extent - width + 1))
        cells = xp.cumsum(xp.ones_like(like), 0) - 1
        return ((start <= cells) & (cells < start + width)).any(1)

    draws = uniform((2, len(features), config.time_masks + config.frequency_masks, 1))
    for_time, for_frequency = draws[:, :, : config.time_masks], draws[:, :, config.time_masks :]
    frames = real.sum(1)[:, None, None]
    in_time = covered(for_time, real[0], frames, _MAX_TIME_MASK_SHARE * frames)
    in_frequency = covered(for_frequency, features[0, 0], MEL_BINS, _MAX_FREQUENCY_MASK_BINS)
    return xp.where(in_time[:, :, None] | in_frequency[:, None, :], 0, features)


def subsampling_padding(length: int) -> tuple[int, int]:
    """Returns the padding before and after an axis, for a convolution of size 3, stride 2."""
    return length % 2, 1


def subsampled(length: int) -> int:
    """Returns the length of an axis after the two strided convolutions."""
    return -(-length // 4)


def real_logits(samples: int) -> int:
    """Returns the number of output frames, and so the most labels, for this many samples."""
    return subsampled(-(-samples // _HOP))
