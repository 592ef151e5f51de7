"""The mini's data: slices of the MNI ICBM152 brain template, with simulated measurements."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from algorithmic_efficiency.errors import InputError

_FILE = "nilearn/datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
# A NIfTI header, and then a byte for each voxel: axial slice, row, column.
_HEADER_BYTES, _SHAPE = 352, (189, 233, 197)
_SIDE, _KSPACE_SHAPE = 32, (40, 48)
# A pixel is the sum of this many voxels squared.
_SHRINK = 5
_MARGIN = 40
# Added to every pixel. On a black background, SSIM would rest on the slightest offset.
_BACKGROUND = 50 * _SHRINK**2
# Neighbouring and mirrored slices are near copies, so the splits are slabs with gaps between them.
# Each has its axial slices, and the number of images that are cut from them at random.
_SLABS = {
    "train": ([*range(40, 77), *range(113, 130)], 352),
    "validation": (list(range(82, 94)), 64),
    "test": (list(range(99, 108)), 32),
}


def _template() -> np.ndarray:
    import importlib.metadata

    # Importing nilearn would load pandas and scikit-learn.
    path = Path(str(importlib.metadata.distribution("nilearn").locate_file(_FILE)))
    content = gzip.decompress(path.read_bytes()) if path.is_file() else b""
    if len(content) != _HEADER_BYTES + np.prod(_SHAPE):
        raise InputError(f"{path} is not the expected image. Run: pip install nilearn==0.14.1")
    return np.frombuffer(content, np.uint8, offset=_HEADER_BYTES).reshape(_SHAPE)


def simulated_volumes() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields each split's name, k-space and targets, as one volume in fastMRI's layout."""
    template = np.pad(_template(), [(0, 0), (_MARGIN, _MARGIN), (_MARGIN, _MARGIN)])
    random = np.random.RandomState(0)
    height, width = _KSPACE_SHAPE
    for split, (levels, count) in _SLABS.items():
        places = random.randint((0, 30, 0), (len(levels), 84, 38), (count, 3))
        regions = [
            template[levels[level], top : top + _SHRINK * height, left : left + _SHRINK * width]
            for level, top, left in places
        ]
        blocks = np.reshape(regions, (count, height, _SHRINK, width, _SHRINK))
        images = blocks.sum(axis=(2, 4), dtype=np.int64) + _BACKGROUND
        scans = np.fft.fft2(np.fft.ifftshift(images, axes=(1, 2)), norm="ortho")
        # Whole numbers are the same on every processor.
        scans = np.rint(np.fft.fftshift(scans, axes=(1, 2))).astype(np.complex64)
        targets = images[:, (height - _SIDE) // 2 :, (width - _SIDE) // 2 :]
        yield split, scans, targets[:, :_SIDE, :_SIDE]
