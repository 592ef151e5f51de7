"""Reading what the official set-up leaves: a list for each subset, and two arrays an utterance."""

import csv
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from algorithmic_efficiency.data.parts import Part, convert_parts
from algorithmic_efficiency.data.prepare.archives import File
from algorithmic_efficiency.data.prepare.subwords import EOS, MAX_MODEL_BYTES, Tokenizer
from algorithmic_efficiency.data.recipe import Options, Source
from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

from . import BLANK, MAX_SAMPLES, corpus
from .chapters import decoded_text

_TOKENIZER = "spm_model.vocab"
_MAX_LIST_BYTES = 64 << 20
_UTTERANCES_A_PART = 256
# Short of all, since an unknown piece does not survive the round trip.
_LEAST_AGREEMENT = 0.8
_NAME = re.compile(r"\w[\w-]{0,99}", re.ASCII)


def find(path: Path, options: Options) -> Source | None:
    for folder in (path.absolute(), path.absolute() / "librispeech"):
        present = [
            name
            for name in corpus.SUBSETS
            if (folder / f"{name}.csv").is_file() and (folder / name).is_dir()
        ]
        if not present:
            continue
        if "vocab_size" in options:
            raise InputError(f"{folder} is tokenized already. Leave out --vocab_size.")
        splits, tokenizer = corpus.choose_splits(present), _tokenizer(folder, options)
        # The half a million arrays are not looked at on every launch.
        files = [*(folder / f"{name}.csv" for name in corpus.needed(splits)), tokenizer]
        return Source(folder, files, functools.partial(_convert, folder, splits, tokenizer))
    return None


def _tokenizer(folder: Path, options: Options) -> Path:
    own = folder / _TOKENIZER
    named = Path(options.get("tokenizer", own)).expanduser()
    if not named.is_file():
        raise InputError(
            f"{folder} holds token ids, but their tokenizer {named} is not a file. Name the "
            f"{_TOKENIZER} that made them, with --tokenizer for `algoeff data prepare` or "
            "--librispeech_tokenizer_vocab_path for a run."
        )
    if not own.is_file():
        return named
    if File(own).read(MAX_MODEL_BYTES) != File(named).read(MAX_MODEL_BYTES):
        raise InputError(
            f"{named} differs from {own}, which the ids beside it were made with. "
            "Leave out the flag that names it."
        )
    return own


def _convert(
    folder: Path, splits: Mapping[str, Sequence[str]], tokenizer_path: Path, output: Writer
) -> None:
    tokenizer = Tokenizer.read(tokenizer_path)
    parts = {subset: _parts(folder, subset) for subset in corpus.needed(splits)}
    _check_tokenizer(tokenizer, tokenizer_path, next(iter(parts.values())))
    # Eight bytes a sample become two.
    output.require_space(sum(part.size for subset in parts.values() for part in subset) // 4)
    copy = functools.partial(_copy, vocab_size=tokenizer.size)
    subsets = {}
    for subset, own in parts.items():
        copied = convert_parts(output, copy, own, label=f"Reading {subset}", needed_bytes=0)
        subsets[subset] = [corpus.Utterance(*entry) for part in copied for entry in part]
    corpus.write_splits(output, splits, subsets)
    tokenizer.save(output)
    output.unofficial_reason = corpus.unofficial_reason(output, tokenizer.size)


def _check_tokenizer(tokenizer: Tokenizer, path: Path, parts: Sequence[Part]) -> None:
    """Raises InputError unless this tokenizer produced the folder's ids.

    Another vocabulary of the same size would turn the ids into other words, and change the WER.
    """
    files = (_arrays(part.argument[0], name)[1] for part in parts[:1] for name in part.argument[1])
    # Ids out of range are reported later, by their file.
    sample = [ids for ids in map(_vector, files) if ids.min() >= 0 and ids.max() < tokenizer.size]
    if sum(map(tokenizer.would_give, sample)) < _LEAST_AGREEMENT * len(sample):
        raise InputError(
            f"{path} is not the tokenizer that made these ids: it cuts their text differently. "
            "Name the one that did, or prepare the data from LibriSpeech's own files."
        )


def _names(path: Path) -> list[str]:
    lines = decoded_text(File(path).read(_MAX_LIST_BYTES), str(path)).splitlines()
    try:
        rows = [row for row in csv.reader(lines) if "".join(row).strip()]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file ({error}). Get a fresh copy.") from None
    header = [cell.strip() for cell in rows[0]] if rows else []
    if "id" not in header:
        raise InputError(f"{path} does not begin with the header ',id'. Get a fresh copy.")
    column, names = header.index("id"), set()
    for row in rows[1:]:
        name = "".join(row[column : column + 1]).strip()
        if name in names or not _NAME.fullmatch(name):
            raise InputError(
                f"{path} has the row {plain(','.join(row)[:80])}. Expected a number and the name "
                "of an utterance that is not listed before. Get a fresh copy."
            )
        names.add(name)
    return sorted(names)


def _arrays(folder: Path, name: str) -> list[Path]:
    return [folder / f"{name}_{kind}.npy" for kind in ("audio", "targets")]


def _parts(folder: Path, subset: str) -> list[Part]:
    listing = folder / f"{subset}.csv"
    names, parts = _names(listing), []
    for start in range(0, len(names), _UTTERANCES_A_PART):
        some = names[start : start + _UTTERANCES_A_PART]
        files = [path for name in some for path in _arrays(folder / subset, name)]
        try:
            size = sum(path.stat().st_size for path in files)
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename}, which {listing} lists: {error.strerror}. "
                "Restore the file, or delete its row."
            ) from None
        parts.append(Part(f"{subset} from {some[0]}", (folder / subset, some), files, size))
    return parts


def _copy(
    part: tuple[Path, list[str]], output: PartOutput, *, vocab_size: int
) -> list[corpus.Utterance]:
    kept = []
    for name in part[1]:
        audio_path, labels_path = _arrays(part[0], name)
        audio, labels = _vector(audio_path), _vector(labels_path)
        if len(audio) > MAX_SAMPLES:
            continue
        if not -(1 << 15) <= audio.min() <= audio.max() < 1 << 15:
            raise InputError(f"{audio_path} does not hold 16-bit samples. Get a fresh copy.")
        if labels[-1] != EOS or not BLANK < labels.min() <= labels.max() < vocab_size:
            raise InputError(
                f"{labels_path} does not fit the tokenizer: expected ids from 1 to "
                f"{vocab_size - 1:,} that end in {EOS}. Name the tokenizer that made them."
            )
        output.append("audio", audio.astype(np.int16))
        output.append("labels", labels.astype(np.uint16))
        kept.append(corpus.Utterance(name, len(audio), len(labels)))
    return kept


def _vector(path: Path) -> np.ndarray:
    try:
        # Mapping checks the size before anything is allocated, and never unpickles.
        array = np.lib.format.open_memmap(path, mode="r")
    except PermissionError:
        raise
    # NumPy parses the header as Python source, and what that raises is not documented.
    except Exception:
        raise InputError(f"{path} is truncated or corrupt. Get a fresh copy.") from None
    if array.ndim != 1 or array.dtype.kind not in "iu" or not array.size:
        raise InputError(
            f"{path} holds {array.dtype}{list(array.shape)}, not a list of integers. "
            "Get a fresh copy."
        )
    return np.asarray(array)
