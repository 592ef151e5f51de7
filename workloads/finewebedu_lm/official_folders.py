"""The tokenized documents that the official set-up leaves, as Arrow files or a tf.data snapshot."""

import functools
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from algorithmic_efficiency.data.parts import Part, convert_parts
from algorithmic_efficiency.data.prepare import tfds
from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.io import tfrecord
from algorithmic_efficiency.io.terminal import plain

from . import splitting
from .splitting import Documents

_log = logging.getLogger(__name__)

VOCAB_SIZE = 50_257
_DOCUMENTS_PER_CHUNK = 1024
_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
# How a TensorProto of one axis begins: its type (int32 or int64), its shape, and its bytes' count.
_TENSOR = re.compile(rb"\x08([\x03\x09])\x12.\x12.(?:\x08%b\x22%b|$)" % (_VARINT, _VARINT), re.S)


class _ArrowFile(TypedDict):
    filename: str


class _ArrowState(TypedDict):
    """The part of a Hugging Face dataset's state.json that lists its files."""

    _data_files: list[_ArrowFile]


def files(folder: Path) -> list[Path]:
    """Returns the files of an Arrow or TensorFlow snapshot folder in order, or else none."""
    if (folder / "dataset_spec.pb").is_file():
        paths = sorted(folder.glob("*/*.shard/*.snapshot"))
        if len(saves := sorted({path.parents[1].name for path in paths})) > 1:
            raise InputError(
                f"{folder} was saved more than once, into {plain(' and '.join(saves))}. "
                "Move away all but the newest of those folders."
            )
        return paths
    if not (state := folder / "state.json").is_file():
        return []
    listed = tfds.read_json(state, _ArrowState)["_data_files"]
    return [folder / Path(entry["filename"]).name for entry in listed]


def _damaged(path: Path, fault: object) -> InputError:
    return InputError(f"Cannot use {path}: {plain(fault)}. Get a fresh copy, or use the raw files.")


def _arrow_chunks(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    require_extra("text", f"Reading {path}", "pyarrow")
    import pyarrow

    try:
        with pyarrow.OSFile(str(path)) as file, pyarrow.ipc.open_stream(file) as batches:
            for batch in batches:
                batch.validate(full=True)
                column = batch.column("input_ids")
                yield column.flatten().to_numpy(), column.value_lengths().to_numpy()
    except (KeyError, AttributeError):
        raise _damaged(path, "it has no column input_ids of lists") from None
    except (pyarrow.ArrowException, OSError) as error:
        raise _damaged(path, error) from None


def _snapshot_chunks(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    def ids(record: bytes) -> np.ndarray:
        if not (start := _TENSOR.match(record)):
            raise _damaged(path, "a record is not a vector of ids")
        return np.frombuffer(record[start.end() :], "<i4" if start[1] == b"\x03" else "<i8")

    documents = map(ids, tfrecord.read(path))
    try:
        while chunk := list(itertools.islice(documents, _DOCUMENTS_PER_CHUNK)):
            yield np.concatenate(chunk), np.fromiter(map(len, chunk), int)
    except (tfrecord.DamagedError, OSError, ValueError) as error:
        raise _damaged(path, error) from None


def _documents(path: Path) -> Iterator[Documents]:
    for ids, lengths in (_snapshot_chunks if path.suffix == ".snapshot" else _arrow_chunks)(path):
        if ids.dtype.kind not in "iu" or ((ids < 0) | (ids >= VOCAB_SIZE)).any():
            raise _damaged(path, f"it has an id outside GPT-2's 0 to {VOCAB_SIZE - 1:,}")
        yield Documents(ids.astype(np.uint16), lengths[lengths > 0].astype(np.int64))


def _divide(path: Path, output: PartOutput) -> None:
    for documents in _documents(path):
        splitting.divide(documents, output)


def _train_without(path: Path, output: PartOutput, *, validation: np.ndarray) -> int:
    """Appends the documents whose hash is not in the sorted array `validation`.

    Returns how many were left out.
    """
    leaked = 0
    for documents in _documents(path):
        hashes = documents.hashes()
        is_new = validation.searchsorted(hashes) == validation.searchsorted(hashes, "right")
        output.append("train/tokens", documents.where(is_new).ids)
        output.advance((8 if path.suffix == ".snapshot" else 4) * len(documents.ids))
        leaked += int((~is_new).sum())
    return leaked


def _convert(output: Writer, function: functools.partial, paths: Sequence[Path]) -> list[int]:
    parts = list(map(Part.of_file, paths))
    # An id takes 2 bytes here, 8 in a snapshot, and in Arrow up to 12 with its attention mask.
    sizes = [part.size // (4 if part.name.endswith(".snapshot") else 6) for part in parts]
    # A part is on disk twice while it joins the arrays.
    needed = sum(sizes) + max(sizes, default=0)
    return convert_parts(output, function, parts, label="Converting", needed_bytes=needed)


def convert_undivided(output: Writer, paths: Sequence[Path]) -> None:
    _convert(output, functools.partial(_divide), paths)
    splitting.choose_validation(output)


def convert_divided(output: Writer, train: Sequence[Path], validation: Sequence[Path]) -> None:
    """Keeps the official validation documents, and takes those that are scored out of training."""
    hashes = [np.zeros(0, np.uint64)]
    for documents in itertools.chain.from_iterable(map(_documents, validation)):
        starts = output.rows("validation/tokens") + documents.lengths.cumsum() - documents.lengths
        scored = documents.where(starts < splitting.VALIDATION_TOKENS)
        output.append("validation/tokens", scored.ids)
        hashes.append(scored.hashes())
        if output.rows("validation/tokens") >= splitting.VALIDATION_TOKENS:
            break
    without = functools.partial(_train_without, validation=np.sort(np.concatenate(hashes)))
    output.info["leaked_documents"] = leaked = sum(_convert(output, without, train))
    if leaked:
        _log.info("Left %d documents out of training, as they are in validation too.", leaked)
