"""CIFAR-10's batch files, binary or pickled, in a folder or in the published archive."""

import io
import pickletools
import re
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from algorithmic_efficiency.data.prepare import archives
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

from . import SIDE

NAME = re.compile(r"(data_batch_[1-5]|test_batch)(\.bin)?")
_PIXELS = 3 * SIDE * SIDE
# An official file has 31 MB.
_MAX_BYTES = 256 << 20
_MAX_ARCHIVE_BYTES = 2 << 30


def read_folder(files: list[Path]) -> dict[str, bytes]:
    return {path.name: archives.File(path).read(_MAX_BYTES) for path in files}


def read_archive(path: Path) -> dict[str, bytes]:
    """Nothing is unpacked to disk."""
    found = {}
    try:
        with tarfile.open(path, "r:*") as archive:
            for member in archive:
                if member.size > _MAX_BYTES or member.offset > _MAX_ARCHIVE_BYTES:
                    raise InputError(
                        f"{path} is too large for CIFAR-10: the limits are {_MAX_BYTES >> 20} MiB "
                        f"a file and {_MAX_ARCHIVE_BYTES >> 30} GiB in all. Check that it is right."
                    )
                name = PurePosixPath(member.name).name
                if (
                    member.isfile()
                    and NAME.fullmatch(name)
                    and (file := archive.extractfile(member))
                ):
                    found[name] = file.read()
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path} ({plain(error)}). Get a fresh copy.") from None
    return found


def parse(files: Mapping[str, bytes], prefix: str, where: Path) -> tuple[np.ndarray, np.ndarray]:
    """The images, channels last, and the labels of the files whose names begin with `prefix`."""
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


def _pickled(content: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Picks the values out of the pickle's instructions, none of which is carried out.

    The labels are the numbers that follow the key `labels`, and the pixels the longest string.
    NumPy says that they are in Fortran's order by a flag before them, or an "F" after.
    """
    labels: list[int] = []
    pixels, in_labels, flag, order = b"", False, False, "C"
    try:
        for instruction, value, _ in pickletools.genops(io.BytesIO(content)):
            if isinstance(value, str | bytes | bytearray):
                # Python 2's strings of bytes are reported as Latin-1.
                text = (
                    value.encode("latin-1", "replace") if isinstance(value, str) else bytes(value)
                )
                in_labels = text == b"labels"
                if len(text) > len(pixels):
                    pixels, order = text, "F" if flag else "C"
                elif text == b"F":
                    order = "F"
            elif instruction.name in ("NEWTRUE", "NEWFALSE"):
                flag = instruction.name == "NEWTRUE"
            elif in_labels and instruction.name.startswith(("BININT", "INT")):
                labels.append(value)  # type: ignore[arg-type]
    except ValueError:
        labels = []
    if not labels or len(pixels) != len(labels) * _PIXELS:
        raise InputError(f"{name} is not a whole batch of CIFAR-10. Get a fresh copy.")
    rows = np.frombuffer(pixels, np.uint8)
    return rows.reshape(-1, _PIXELS) if order == "C" else rows.reshape(_PIXELS, -1).T, np.array(
        labels
    )
