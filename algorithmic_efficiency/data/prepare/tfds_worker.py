"""The only code that imports TensorFlow Datasets. tfds.py runs it in a separate process.

Its arguments are FOLDER SPLIT,... FEATURE,... It pickles (kind, content) pairs to standard output:
first the number of records, then chunks of records, then None. At any point it may instead send an
"error" that says what is wrong with the folder.
"""

import array
import io
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.io import tfrecord

_CHUNK_RECORDS = 4096
_MAX_IMAGE_PIXELS = 1 << 16


# Copies of the bundled workloads import these two from here.
DamagedError = tfrecord.DamagedError
tfrecords = tfrecord.read


def _array_records(path: Path) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    try:
        reader = ArrayRecordReader(str(path))
        count = reader.num_records()
        for start in range(0, count, _CHUNK_RECORDS):
            yield from reader.read(start, min(start + _CHUNK_RECORDS, count))
        reader.close()
    except (RuntimeError, ValueError) as error:
        raise DamagedError(f"{path.name} is cut short or corrupt ({error})") from None


_READERS = {"tfrecord": tfrecord.read, "array_record": _array_records}


def _records(file_format: str, shards: Sequence[tuple[Path, int]]) -> Iterator[bytes]:
    for path, expected in shards:
        count = 0
        for record in _READERS[file_format](path):
            count += 1
            yield record
        if count != expected:
            raise DamagedError(f"{path.name} has {count:,} records, not the {expected:,} listed")


def _pixels(encoded: bytes) -> bytes:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(encoded), formats=("PNG", "JPEG")) as image:
            if image.width * image.height > _MAX_IMAGE_PIXELS:
                raise DamagedError(
                    f"an image has more than the limit of {_MAX_IMAGE_PIXELS:,} pixels"
                )
            return image.tobytes()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DamagedError(f"an image cannot be decoded ({error})") from None


def _column(name: str, features: Sequence[Any], is_text: bool) -> tuple[np.ndarray, np.ndarray]:
    kinds = {feature.WhichOneof("kind") for feature in features}
    if kinds == {"float_list"}:
        lengths = [len(feature.float_list.value) for feature in features]
        # Such a list is serialised as a short prefix and then the raw floats, and taking those
        # is several times quicker than reading the values one by one.
        raw = b"".join(
            feature.float_list.SerializeToString()[-4 * length :]
            for feature, length in zip(features, lengths, strict=True)
            if length
        )
        return np.frombuffer(raw, "<f4"), np.array(lengths)
    if kinds == {"int64_list"}:
        lists = [feature.int64_list.value[:] for feature in features]
        values = array.array("q", itertools.chain.from_iterable(lists))
        return np.asarray(values), np.array([len(each) for each in lists])
    if kinds == {"bytes_list"}:
        decode: Callable[[bytes], bytes] = bytes if is_text else _pixels
        contents = [b"".join(map(decode, feature.bytes_list.value)) for feature in features]
        return np.frombuffer(b"".join(contents), np.uint8), np.array([*map(len, contents)])
    raise DamagedError(f"a record lacks the feature {name!r}")


def _layout(
    folder: Path, splits: Sequence[str]
) -> tuple[str, dict[str, list[tuple[Path, int]]], set[str]]:
    """Returns the file format, each split's files and their lengths, and the text features."""
    from tensorflow_datasets.core import read_only_builder
    from tensorflow_datasets.core.features import Text
    from tensorflow_datasets.core.utils import gcs_utils

    # Older releases ask a Google bucket about any dataset that they open.
    gcs_utils._is_gcs_disabled = True
    # TFDS would take an absolute path that begins with /gs/ or /s3/ for a bucket.
    os.chdir(folder)
    try:
        info = read_only_builder.builder_from_directory(".").info
        file_format = info.file_format.value if info.file_format else "tfrecord"
        texts = {name for name, feature in info.features.items() if isinstance(feature, Text)}
        shards = {
            name: [
                (folder / Path(filename).name, length)
                for filename, length in zip(split.filenames, split.shard_lengths, strict=True)
            ]
            for name, split in info.splits.items()
            if name in splits and split.num_examples
        }
    except ImportError:
        raise
    # TFDS has no error type of its own for metadata that it cannot use.
    except Exception as error:
        raise DamagedError(f"TFDS cannot read its metadata ({str(error)[:300]})") from None
    if file_format not in _READERS:
        raise DamagedError(f"its format is {file_format}, not {' or '.join(_READERS)}")
    for split in splits:
        if split not in shards:
            raise DamagedError(f"it lists no {split} records")
        for path, _ in shards[split]:
            if not path.is_file():
                raise DamagedError(f"{path.name} is missing")
    return file_format, shards, texts


def messages(folder: Path, splits: Sequence[str], names: Sequence[str]) -> Iterator[object]:
    """Yields what the worker sends, and raises DamagedError if the folder is damaged."""
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    file_format, shards, texts = _layout(folder, splits)
    yield sum(length for split in splits for _, length in shards[split])
    for split in splits:
        records = _records(file_format, shards[split])
        while chunk := list(itertools.islice(records, _CHUNK_RECORDS)):
            try:
                maps = [tf_example_pb2.Example.FromString(each).features.feature for each in chunk]
            except DecodeError:
                raise DamagedError(f"a {split} record is not a tf.train.Example") from None
            yield split, {n: _column(n, [each[n] for each in maps], n in texts) for n in names}
    yield None


def main(folder: str, splits: str, features: str) -> None:
    # Where TensorFlow is installed, TFDS would spend seconds and GPU memory on loading it.
    os.environ.update(EPATH_USE_TF="0", NO_GCE_CHECK="true")
    with os.fdopen(os.dup(1), "wb") as pipe:
        # Whatever a library prints must stay out of the pipe.
        os.dup2(2, 1)
        try:
            for message in messages(Path(folder), splits.split(","), features.split(",")):
                pickle.dump(("data", message), pipe)
                pipe.flush()
        except (DamagedError, OSError) as error:
            pickle.dump(("error", str(error)), pipe)


if __name__ == "__main__":
    main(*sys.argv[1:])
