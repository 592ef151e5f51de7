"""Reading fastMRI's HDF5 files, of a volume each."""

from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

from . import kspace

SIDE = 320
MAX_SLICES, MAX_KSPACE_SIDE = 1024, 2048

_TARGETS = "reconstruction_esc"


def append_volume(
    output: Writer | PartOutput, split: str, name: object, scans: Any, targets: Any, maximum: float
) -> None:
    """Appends a volume's slices. `scans` and `targets` are arrays or HDF5 datasets."""
    for number in range(len(scans)):
        scan, target = scans[number], targets[number].astype(np.float32)
        if not (np.isfinite(scan).all() and np.isfinite(target).all()):
            raise InputError(f"Slice {number} of {name} has NaN or infinity. Get a fresh copy.")
        rows = kspace.image_rows(scan, len(target))
        # Every mask keeps the central columns.
        if not rows[:, kspace.mask(np.ones(scan.shape[1]))].any():
            raise InputError(
                f"Slice {number} of {name} has no signal in the centre of its k-space, so it "
                "cannot be normalised. Get a fresh copy, or move the file away."
            )
        output.append(f"{split}/rows", rows.ravel())
        output.append_offsets(f"{split}/row_offsets", np.array([rows.size]))
        output.append(f"{split}/targets", target[np.newaxis])
        output.append(f"{split}/volume_max", np.array([maximum], np.float32))


def convert_file(volume: tuple[str, Path], output: PartOutput) -> None:
    import h5py

    split, path = volume
    try:
        # File systems of clusters often have no locks.
        with h5py.File(path, "r", locking=False) as file:
            scans, targets = file.get("kspace"), file.get(_TARGETS)
            for name, dataset in (("kspace", scans), (_TARGETS, targets)):
                if not isinstance(dataset, h5py.Dataset):
                    raise _wrong(path, f"it has no {name}")
            _check_shapes(path, scans, targets)
            maximum = np.asarray(file.attrs.get("max", 0))
            if maximum.size != 1 or maximum.dtype.kind not in "fiu" or not 0 <= maximum < np.inf:
                raise _wrong(path, "its attribute `max` is not a number from 0 up")
            append_volume(output, split, path, scans, targets, maximum.item())
    except (OSError, RuntimeError, KeyError) as error:
        # HDF5's own findings have no number. Those that have one may be of writing.
        if getattr(error, "errno", None):
            raise
        raise InputError(
            f"{path} is truncated, corrupt or not HDF5 ({plain(error)}). Get a fresh copy."
        ) from None


def _check_shapes(path: Path, scans: Any, targets: Any) -> None:
    if scans.dtype.kind != "c" or scans.ndim != 3 or min(scans.shape[1:]) < SIDE:
        raise _wrong(path, f"its kspace is {scans.dtype} of shape {scans.shape}")
    if not 0 < len(scans) <= MAX_SLICES or max(scans.shape[1:]) > MAX_KSPACE_SIDE:
        raise InputError(
            f"{path} has a kspace of shape {scans.shape}. The limit is 1 to {MAX_SLICES} slices, "
            f"of {MAX_KSPACE_SIDE} rows and columns. Move the file away."
        )
    if targets.dtype.kind != "f" or targets.shape != (len(scans), SIDE, SIDE):
        raise _wrong(path, f"its {_TARGETS} is {targets.dtype} of shape {targets.shape}")


def _wrong(path: Path, fault: str) -> InputError:
    return InputError(
        f"{path} is not a single-coil knee volume of fastMRI's train or val set: {fault}. Expected "
        f"a complex kspace (slices, rows, columns) of at least {SIDE} x {SIDE}, and {_TARGETS} "
        f"(slices, {SIDE}, {SIDE}). Move the file away."
    )
