"""CIFAR-10's batch files, binary or pickled, in a folder or in the published archive."""

import io
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.data.prepare import archives
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

from . import SIDE

NAME = re.compile(r"(data_batch_[1-5]|test_batch)(\.bin)?")
_PIXELS = 3 * SIDE * SIDE
_KEYS = "data", "labels"
# An official file has 31 MB.
_MAX_BYTES = 256 << 20
_MAX_ARCHIVE_BYTES = 2 << 30


def read_folder(files: list[Path]) -> dict[str, bytes]:
    return {path.name: archives.File(path).read(_MAX_BYTES) for path in files}


def read_archive(path: Path) -> dict[str, bytes]:
    """Returns the content of each batch file by name, without unpacking anything to disk."""
    found = {}
    for member in archives.tar_members(path, max_bytes=_MAX_ARCHIVE_BYTES):
        if member.size > _MAX_BYTES:
            raise InputError(
                f"{path} is too large for CIFAR-10: it has a file over the limit of "
                f"{_MAX_BYTES >> 20} MiB. Check that it is the right archive."
            )
        if NAME.fullmatch(member.file_name):
            found[member.file_name] = member.read()
    return found


def parse(files: Mapping[str, bytes], prefix: str, where: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns the images, channels last, and labels of the files that start with `prefix`."""
    # Where a folder has both forms of a file, the binary one counts.
    names = sorted(n for n in files if n.startswith(prefix) and f"{n}.bin" not in files)
    if not names:
        raise InputError(f"{where} has no {prefix} file. CIFAR-10 needs training and test images.")
    parsed = [
        (_binary if name.endswith(".bin") else _pickled)(files[name], f"{name} in {where}")
        for name in names
    ]
    planes, labels = (np.concatenate(arrays) for arrays in zip(*parsed, strict=True))
    return planes.reshape(-1, 3, SIDE, SIDE).transpose(0, 2, 3, 1), labels


def _binary(content: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    if not content or len(content) % (1 + _PIXELS):
        raise InputError(
            f"{name} is truncated: it has {len(content):,} bytes, and a record has "
            f"{1 + _PIXELS:,}. Get a fresh copy."
        )
    rows = np.frombuffer(content, np.uint8).reshape(-1, 1 + _PIXELS)
    return rows[:, 1:], rows[:, 0]


class _Dtype:
    """Takes the place of `numpy.dtype` in a pickle, and accepts only uint8."""

    def __init__(self, name: str | bytes, *flags: object) -> None:
        if name not in ("u1", b"u1"):
            raise pickle.UnpicklingError("its pixels are not uint8")

    def __setstate__(self, state: object) -> None:
        """Ignores the byte order and flags, which mean nothing for uint8."""


class _Pixels:
    """Takes the place of a NumPy array in a pickle.

    NumPy's own constructors would let a crafted file build an array of arbitrary pointers.
    """

    array: np.ndarray

    def __init__(self, *placeholder: object) -> None:
        """Ignores the empty array that NumPy pickles before the real one's state."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, _, is_fortran, content = state
        self.array = np.frombuffer(content, np.uint8).reshape(
            shape, order="F" if is_fortran else "C"
        )


def _pixels_from_buffer(content: bytes, dtype: _Dtype, shape: Any, order: str) -> _Pixels:
    pixels = _Pixels()
    pixels.__setstate__((1, shape, dtype, order == "F", content))
    return pixels


# All that a pickled batch may refer to: the names with which NumPy 1 and 2 pickle an array.
_ALLOWED = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Pixels,
    ("numpy.core.multiarray", "_reconstruct"): _Pixels,
    ("numpy._core.multiarray", "_reconstruct"): _Pixels,
    ("numpy.core.numeric", "_frombuffer"): _pixels_from_buffer,
    ("numpy._core.numeric", "_frombuffer"): _pixels_from_buffer,
    # How Python 3 writes bytes under protocol 2.
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin-1"),
}


class _BatchUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not allowed")
        return _ALLOWED[module, name]


def _pickled(content: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pixels and labels of a pickled batch, without running any code that it names."""
    try:
        batch = _BatchUnpickler(io.BytesIO(content), encoding="bytes").load()
        # The keys are bytes in the published files, and may be strings in a copy.
        pixels, labels = (batch[key] if key in batch else batch[key.encode()] for key in _KEYS)
        labels = labels.array if isinstance(labels, _Pixels) else np.array(labels)
        if labels.ndim != 1 or labels.dtype.kind not in "iu":
            raise ValueError("its labels are not a list of whole numbers")
        if pixels.array.shape != (len(labels), _PIXELS):
            raise ValueError(f"it has {len(labels)} labels, and pixels of {pixels.array.shape}")
        return pixels.array, labels
    # A damaged pickle can raise any exception.
    except Exception as error:
        raise InputError(
            f"{name} is not a whole batch of CIFAR-10 ({plain(error)[:200]}). Get a fresh copy."
        ) from None
