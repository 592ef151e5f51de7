"""Generated volumes in fastMRI's layout."""

import h5py
import numpy as np


def noise(width):
    """The k-space and target from which the reference outputs were made."""
    real, imaginary = np.random.RandomState(width).standard_normal((2, 640, width))
    target = 2e-5 * np.abs(np.random.RandomState(width + 1).standard_normal((320, 320)))
    return (1e-5 * (real + 1j * imaginary)).astype(np.complex64), target.astype(np.float32)


def write_volume(path, width=368, slices=1, maximum=1e-4, **replaced):
    scan, target = noise(width)
    datasets = {
        "kspace": np.stack([scan] * slices),
        "reconstruction_esc": np.stack([target] * slices),
        "reconstruction_rss": np.zeros((slices, 320, 320), np.float32),
        "ismrmrd_header": "<?xml version='1.0'?>",
        **replaced,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update({name: value for name, value in datasets.items() if value is not None})
        file.attrs.update({"acquisition": "CORPD_FBK", **({"max": maximum} if maximum else {})})


def write_sets(folder, prefix="knee_", **replaced):
    """Train has 3 slices. Of the three val volumes, the third is the test split."""
    write_volume(folder / f"{prefix}singlecoil_train/file1000001.h5", slices=3, **replaced)
    for number, width, maximum in ((7, 372, 2.0), (0, 368, 1.0), (17, 321, None)):
        path = folder / f"{prefix}singlecoil_val/file{1000000 + number}.h5"
        write_volume(path, width, maximum=maximum, **replaced)
    return folder
