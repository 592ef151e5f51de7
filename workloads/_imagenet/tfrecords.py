"""Finding the images inside the TFRecord shards of a TensorFlow Datasets folder.

A protobuf library gives a field's value, but reading in place needs its position in the file.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

from algorithmic_efficiency.data.prepare import tfds
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import tfrecord
from algorithmic_efficiency.io.terminal import plain

from . import CLASSES
from .records import Image

_VARINT, _DELIMITED = 0, 2


class _SplitInfo(TypedDict):
    name: str
    shardLengths: NotRequired[list[int]]


class _DatasetInfo(TypedDict):
    name: str
    fileFormat: NotRequired[str]
    splits: NotRequired[list[_SplitInfo]]


def shards(folder: Path, split: str) -> list[tuple[Path, int]]:
    """Returns each file of the split, with the number of records that it should have."""
    info: _DatasetInfo = tfds.read_json(folder / "dataset_info.json", _DatasetInfo)
    if (file_format := info.get("fileFormat", "tfrecord")) != "tfrecord":
        raise InputError(
            f"{folder} has the format {plain(file_format)}, whose images cannot be read in place. "
            "Give a TFRecord folder, as the official set-up leaves, or the original files."
        )
    listed = {entry["name"]: entry.get("shardLengths") for entry in info.get("splits", [])}
    if not (lengths := listed.get(split)):
        raise _damaged(folder, f"it lists no {split} records")
    stem = f"{info['name']}-{split}.tfrecord"
    paths = [folder / f"{stem}-{i:05}-of-{len(lengths):05}" for i in range(len(lengths))]
    for path in paths:
        if not path.is_file():
            raise _damaged(folder, f"{path.name} is missing")
    return list(zip(paths, lengths, strict=True))


def images(path: Path, expected: int) -> Iterator[Image]:
    position = count = 0
    try:
        for count, record in enumerate(tfrecord.read(path), 1):
            try:
                values = _first_values(record)
                label, _ = _varint(record, values[b"label"].start)
                span = values[b"image"]
            except (KeyError, IndexError, ValueError):
                raise _damaged(path, f"record {count} is not an image with a label") from None
            if label >= CLASSES:
                raise _damaged(path, f"record {count} has no label from 0 to {CLASSES - 1}")
            place = path.name, position + tfrecord.HEADER_BYTES + span.start
            yield Image(f"record {count} of {path}", label, record[span], place)
            position += tfrecord.HEADER_BYTES + len(record) + tfrecord.FOOTER_BYTES
    except tfrecord.DamagedError as error:
        raise _damaged(path.parent, str(error)) from None
    if count != expected:
        raise _damaged(path, f"it has {count:,} records, not the {expected:,} listed")


def _first_values(record: bytes) -> dict[bytes, slice]:
    """Returns the position of each feature's first value in a serialized tf.train.Example."""
    found: dict[bytes, slice] = {}
    (features,) = _fields(record, slice(0, len(record)))
    for entry in _fields(record, features[1]):
        parts = dict(_fields(record, entry[1]))
        for _, values in _fields(record, parts[2]):
            for _, value in _fields(record, values):
                found.setdefault(record[parts[1]], value)
    return found


def _fields(record: bytes, message: slice) -> Iterator[tuple[int, slice]]:
    """Yields the number of each field of a protobuf message, and the position of its content."""
    position = message.start
    while position < message.stop:
        tag, start = _varint(record, position)
        value, position = _varint(record, start)
        if tag & 7 == _DELIMITED:
            start, position = position, position + value
        if tag & 7 not in (_VARINT, _DELIMITED) or position > message.stop:
            raise ValueError("not a field of an image's record")
        yield tag >> 3, slice(start, position)


def _varint(record: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        byte = record[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("too long for a number")


def _damaged(path: Path, fault: str) -> InputError:
    return InputError(f"{path} is damaged: {fault}. Get a fresh copy.")
