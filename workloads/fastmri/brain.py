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
# Neighbouring and mirrored slices are near copies, so the splits are slabs with gaps between them.
# Each has its slabs, and the number of volumes that are cut from each, at random
# offsets.
_SLABS = {
    "train": ([range(36, 56, 2), range(56, 76, 2), range(114, 134, 2)], 11),
    "validation": ([range(82, 94, 3)], 16),
    "test": ([range(100, 108, 2)], 8),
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
    """The split, k-space and targets of small volumes, in the layout of fastMRI's."""
    template = np.pad(_template(), [(0, 0), (_MARGIN, _MARGIN), (_MARGIN, _MARGIN)])
    random = np.random.RandomState(0)
    height, width = _KSPACE_SHAPE
    for split, (slabs, count) in _SLABS.items():
        for slab in slabs:
            for _ in range(count):
                top, left = random.randint(30, 84), random.randint(0, 38)
                region = template[slab, top : top + _SHRINK * height, left : left + _SHRINK * width]
                blocks = region.reshape(-1, height, _SHRINK, width, _SHRINK)
                images = blocks.sum(axis=(2, 4), dtype=np.int64)
                scans = np.fft.fft2(np.fft.ifftshift(images, axes=(1, 2)), norm="ortho")
                targets = images[:, (height - _SIDE) // 2 :, (width - _SIDE) // 2 :]
                # Whole numbers are the same on every processor.
                scans = np.rint(np.fft.fftshift(scans, axes=(1, 2))).astype(np.complex64)
                yield split, scans, targets[:, :_SIDE, :_SIDE]
