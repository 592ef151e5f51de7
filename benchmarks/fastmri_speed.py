"""fastMRI's preparation, batches and SSIM on generated volumes, in CPU time on one core.

python -m benchmarks.fastmri_speed
"""

import os
import tempfile
from pathlib import Path

import numpy as np

from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.workloads.fastmri import kspace
from benchmarks.criteo_speed import cpu_seconds
from tests.data import sources
from tests.harness import make_pipeline
from tests.workloads.fastmri import files

SLICES, WIDTH = 32, 372


def whole_transform(scan: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
    """The plain form, from a raw slice that is already in memory."""
    masked = scan * kspace.mask(kspace.training_uniforms(0, 0, WIDTH))
    whole = np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(masked), norm="ortho"))
    image = np.abs(whole[160:480, 26:346])
    mean, std = image.mean(), image.std()
    return [((each - mean) / std).clip(-6, 6) for each in (image, target)]


def main() -> None:
    os.environ["ALGOEFF_PREPARE_WORKERS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        folder = files.write_sets(Path(scratch))
        files.write_volume(folder / "knee_singlecoil_train/file0.h5", WIDTH, SLICES)
        preparing_s = cpu_seconds(lambda: sources.prepare("fastmri", folder, folder, True))
        pipeline = make_pipeline("fastmri", sources.open_data("fastmri", folder))
        prepared = sum(pipeline.prepared.info["examples"].values())
        batch_s = cpu_seconds(lambda: pipeline.assemble("train", np.arange(SLICES), SLICES))
        batch = pipeline.assemble("train", np.arange(SLICES), SLICES)
    scan, target = files.noise(WIDTH)
    plain_s = cpu_seconds(lambda: [whole_transform(scan, target) for _ in range(SLICES)])
    ssim_s = cpu_seconds(lambda: pipeline.metrics("train").collect(batch["inputs"], batch, SLICES))
    rates = {
        "Preparing": prepared / preparing_s,
        "Batches": SLICES / batch_s,
        "Batches by the whole 2-D transform": SLICES / plain_s,
        "Loss and SSIM": SLICES / ssim_s,
    }
    print(terminal.table(["Work", "Slices a second"], [(k, round(v)) for k, v in rates.items()]))


if __name__ == "__main__":
    main()
