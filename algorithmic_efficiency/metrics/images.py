"""How close a reconstructed image is to its target."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from algorithmic_efficiency.metrics import Rows

_WINDOW_PIXELS = 7 * 7


def _window_means(image: np.ndarray) -> np.ndarray:
    """Returns the mean of every 7 x 7 window that lies wholly inside the image."""
    for _ in range(2):
        # A sum of 7 neighbours is three sums of 2, and one more.
        twos = image[:-1] + image[1:]
        image = (twos[:-5] + twos[2:-3] + twos[4:-1] + image[6:]).T
    return image / _WINDOW_PIXELS


def ssim(first: np.ndarray, second: np.ndarray, data_range: float) -> float:
    """Returns the SSIM of two float64 images, with uniform 7 x 7 windows and sample covariances."""
    mean_1, mean_2 = _window_means(first), _window_means(second)
    product, squares = mean_1 * mean_2, mean_1**2 + mean_2**2
    to_sample = _WINDOW_PIXELS / (_WINDOW_PIXELS - 1)
    covariance = to_sample * (_window_means(first * second) - product)
    variances = to_sample * (_window_means(first**2 + second**2) - squares)
    c_1, c_2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    values = (2 * product + c_1) * (2 * covariance + c_2) / ((squares + c_1) * (variances + c_2))
    return float(values.mean().clip(-1, 1))


@dataclasses.dataclass(frozen=True)
class Reconstruction:
    """Computes the mean absolute error of normalised images, and the SSIM of unnormalised ones."""

    # `Workers.each`. Threads help, because SSIM takes milliseconds for each image.
    each: Callable[[Callable[[int], object], int], None]

    def collect(self, outputs: np.ndarray, shard: Mapping[str, Any], count: int) -> Rows:
        losses, similarities = np.empty(count), np.empty(count)

        def measure(row: int) -> None:
            output, target = (a[row].astype(np.float64) for a in (outputs, shard["targets"]))
            mean, std, maximum = (float(shard[name][row]) for name in ("mean", "std", "volume_max"))
            with np.errstate(invalid="ignore"):
                losses[row] = np.abs(output - target).mean()
                similarities[row] = ssim(output * std + mean, target * std + mean, maximum or 1.0)

        self.each(measure, count)
        return {"loss": losses, "ssim": similarities}

    def finalize(self, rows: Rows) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in rows.items()}
