"""The prepared form of images: an index into the user's files, which stay where they are.

Each split has `labels`, `headers` (see decoding.py), `checksums` (CRC-32C) and then either
`paths`, `path_offsets` and `spans` (start and length in that file), or, for images that cannot be
read in place, `copies` and `copy_offsets`. The paths are relative to `info["roots"][split]`.
"""

import os
from pathlib import Path
from typing import NamedTuple

import google_crc32c
import numpy as np

from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

from . import decoding

# How many images a run reads before it starts, to notice files that have gone.
_PROBES = 32


class Image(NamedTuple):
    # For messages.
    name: str
    label: int
    encoded: bytes
    # The file, relative to the root, and where the image starts in it. None has the image copied.
    place: tuple[str, int] | None = None


def append(output: PartOutput | Writer, split: str, image: Image) -> None:
    try:
        header = decoding.examine(image.encoded)
    except decoding.UnreadableError as error:
        raise InputError(
            f"Cannot decode {plain(image.name)}: {plain(error)}. Get a fresh copy, or remove it."
        ) from None
    output.append(f"{split}/labels", np.array([image.label], np.int16))
    output.append(f"{split}/headers", np.array([header], np.int32))
    output.append(f"{split}/checksums", np.array([google_crc32c.value(image.encoded)], np.uint32))
    if image.place is None:
        content, values, offsets = image.encoded, "copies", "copy_offsets"
    else:
        content, values, offsets = os.fsencode(image.place[0]), "paths", "path_offsets"
        output.append(f"{split}/spans", np.array([[image.place[1], len(image.encoded)]], np.int64))
    output.append(f"{split}/{values}", np.frombuffer(content, np.uint8))
    output.append_offsets(f"{split}/{offsets}", np.array([len(content)]))


def set_root(output: Writer, split: str, root: Path) -> None:
    """Records where the split's images are, as an absolute and as a relative path.

    The relative path still works if a container mounts the disk somewhere else.
    """
    # The scratch folder is beside the prepared one.
    relative = os.path.relpath(root.resolve(), output.scratch.resolve())
    output.info.setdefault("roots", {})[split] = [str(root.resolve()), relative]


class Split:
    """The images of one split, open for reading by any number of threads."""

    def __init__(self, prepared: Prepared, split: str) -> None:
        self.labels = prepared.array(f"{split}/labels")
        self.headers = prepared.array(f"{split}/headers")
        self._checksums = prepared.array(f"{split}/checksums")
        self._folder = prepared.folder
        roots = prepared.info.get("roots", {}).get(split)
        names = ("paths", "path_offsets") if roots else ("copies", "copy_offsets")
        self._values, self._offsets = (prepared.array(f"{split}/{name}") for name in names)
        self._spans = prepared.array(f"{split}/spans") if roots else None
        self._root = b""
        if roots:
            absolute, relative = roots
            if (fault := self._try_root(Path(absolute))) and self._try_root(
                self._folder / relative
            ):
                raise fault

    def _try_root(self, root: Path) -> InputError | None:
        self._root = os.fsencode(root) + b"/"
        try:
            for index in np.linspace(0, len(self.labels) - 1, _PROBES, dtype=int):
                self.read(index)
        except InputError as error:
            return error
        return None

    def read(self, index: int) -> bytes:
        value = self._values[self._offsets[index] : self._offsets[index + 1]].tobytes()
        if self._spans is None:
            return value
        path, (start, length) = self._root + value, self._spans[index].tolist()
        try:
            file = os.open(path, os.O_RDONLY)
            try:
                encoded = os.pread(file, length, start)
            finally:
                os.close(file)
        except OSError as error:
            raise self._lost(path, f"cannot be read: {error.strerror}") from None
        if google_crc32c.value(encoded) != self._checksums[index]:
            raise self._lost(path, "has changed since it was prepared")
        return encoded

    def _lost(self, path: bytes, fault: str) -> InputError:
        return InputError(
            f"{plain(os.fsdecode(path))} {fault}. {self._folder} only lists the images, which are "
            "read where they lie. Put them back, or run `algoeff data prepare --overwrite` with "
            "their present place as --source, or for the test set as --imagenet_v2_data_dir."
        )
