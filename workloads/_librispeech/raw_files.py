"""Decoding and tokenizing the public files: openslr.org's archives, or what they unpack to."""

import functools
import io
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from algorithmic_efficiency.data.parts import Part, convert_parts
from algorithmic_efficiency.data.prepare.subwords import UNKNOWN, Tokenizer
from algorithmic_efficiency.data.recipe import Options, Source
from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.io.terminal import plain

from . import MAX_CHARACTERS, MAX_SAMPLES, SAMPLE_RATE_HZ, chapters, corpus

_log = logging.getLogger(__name__)

# FLAC takes this corpus to about 55%, and the filter drops about a tenth of it.
_LEAST_GROWTH = 1.5
_TEXTS_AT_ONCE = 10_000

# An archive, or the files of a folder.
Subset = Path | list[Path]
# The name, the number of samples and the transcript of each utterance that is kept.
Kept = list[tuple[str, int, str]]


def find(path: Path, options: Options) -> Source | None:
    """Recognises a subset or its archive, or a folder with some, directly or in LibriSpeech/."""
    present = {name: place for name in corpus.SUBSETS if (place := _place(path, name))}
    if not present:
        return None
    splits = corpus.choose_splits(list(present))
    subsets = {name: present[name] for name in corpus.needed(splits)}
    files = [file for subset in subsets.values() for file in _files(subset)]
    if "tokenizer" in options:
        files.append(Path(options["tokenizer"]).expanduser())
    return Source(path, files, functools.partial(_convert, splits, subsets, options))


def _place(path: Path, name: str) -> Subset | None:
    path = path.absolute()
    itself = [path] if path.name.partition(".")[0] == name else []
    for folder in (*itself, path / name, path / "LibriSpeech" / name):
        if folder.is_dir() and (files := chapters.files_below(folder)):
            return files
    archives = (*itself, path / f"{name}.tar.gz", path / f"{name}.tar")
    return next((a for a in archives if a.is_file() and a.suffix in (".gz", ".tar", ".tgz")), None)


def _files(subset: Subset) -> list[Path]:
    return [subset] if isinstance(subset, Path) else subset


def _convert(
    splits: Mapping[str, Sequence[str]],
    subsets: Mapping[str, Subset],
    options: Options,
    output: Writer,
) -> None:
    require_extra("speech", "Preparing LibriSpeech", "soundfile", "sentencepiece")
    # What is quick to check comes before hours of decoding.
    path = options.get("tokenizer")
    tokenizer = Tokenizer.read(Path(path).expanduser()) if path else None
    readers = {
        name: chapters.of_archive(subset, name)
        if isinstance(subset, Path)
        else chapters.of_files(subset)
        for name, subset in subsets.items()
    }
    sizes = {name: sum(f.stat().st_size for f in _files(s)) for name, s in subsets.items()}
    output.require_space(int(_LEAST_GROWTH * sum(sizes.values())))

    texts: dict[str, dict[str, str]] = {name: {} for name in subsets}
    kept: dict[str, Kept] = {}
    for name, reader in readers.items():
        parts = _parts(reader, texts[name])
        label = f"Decoding {name}"
        decoded = convert_parts(
            output, _decode, parts, label=label, needed_bytes=0, total=sizes[name]
        )
        kept[name] = [(key, size, texts[name][key]) for part in decoded for key, size in part]
        too_long = len(texts[name]) - len(kept[name])
        _log.info(
            "%s: kept %d utterances, and left out %d long ones", name, len(kept[name]), too_long
        )

    if tokenizer is None:
        lines = [text for _, text in sorted(texts[splits["train"][0]].items())]
        tokenizer = _train(lines, kept, options.get("vocab_size", corpus.VOCAB_SIZE))
    write_labels(output, tokenizer, splits, kept)
    tokenizer.save(output)
    output.unofficial_reason = corpus.unofficial_reason(output, tokenizer.size)


def _parts(reader: Iterable[chapters.Chapter], texts: dict[str, str]) -> Iterator[Part]:
    """Yields a part for each chapter, and adds its transcripts to `texts`."""
    for chapter in reader:
        if repeated := sorted(texts.keys() & chapter.texts.keys()):
            raise InputError(
                f"{chapter.where} repeats the utterance {plain(repeated[0])}. Remove one copy."
            )
        texts.update(chapter.texts)
        audio = [
            (name, file)
            for name, file in sorted(chapter.audio.items())
            if len(chapter.texts[name]) <= MAX_CHARACTERS
        ]
        files = [file for _, file in audio if isinstance(file, Path)]
        size = sum(len(f) if isinstance(f, bytes) else f.stat().st_size for _, f in audio)
        yield Part(chapter.where, (chapter.where, audio), files, size)


def _decode(
    chapter: tuple[str, list[tuple[str, Path | bytes]]], output: PartOutput
) -> list[tuple[str, int]]:
    kept = []
    for name, file in chapter[1]:
        samples = _samples(file, f"{chapter[0]}/{plain(name)}.flac")
        if len(samples) <= MAX_SAMPLES:
            output.append("audio", samples)
            kept.append((name, len(samples)))
    return kept


def _samples(file: Path | bytes, where: str) -> np.ndarray:
    """Stops one sample past the limit."""
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(file) if isinstance(file, bytes) else file) as sound:
            if (sound.samplerate, sound.channels, sound.subtype) != (SAMPLE_RATE_HZ, 1, "PCM_16"):
                raise InputError(
                    f"{where} has {sound.samplerate:,} Hz, {sound.channels} channel(s) and "
                    f"{sound.subtype} samples. Convert it to {SAMPLE_RATE_HZ:,} Hz, 1 channel and "
                    "16 bits."
                )
            expected = min(sound.frames, MAX_SAMPLES + 1)
            samples: np.ndarray = sound.read(expected, dtype="int16")
    except soundfile.LibsndfileError as error:
        fault = error.error_string
    else:
        if len(samples) == expected > 0:
            return samples
        fault = f"it has {len(samples):,} samples"
    raise InputError(f"{where} is truncated or corrupt ({plain(fault)}). Get a fresh copy.")


def _train(lines: list[str], kept: Mapping[str, Kept], size: int) -> Tokenizer:
    # The first subset of a partial copy may lack a letter, which CTC could then never emit.
    everything = set("".join(text for subset in kept.values() for _, _, text in subset))
    lacking = sorted(everything - set("".join(lines)))
    return Tokenizer.train([*lacking, *lines], size)


def write_labels(
    output: Writer,
    tokenizer: Tokenizer,
    splits: Mapping[str, Sequence[str]],
    kept: Mapping[str, Kept],
) -> None:
    """Completes the data, once `audio` holds the utterances of `kept` in that order."""
    subsets: dict[str, list[corpus.Utterance]] = {name: [] for name in kept}
    for subset, utterances in kept.items():
        for start in range(0, len(utterances), _TEXTS_AT_ONCE):
            names, samples, texts = zip(*utterances[start : start + _TEXTS_AT_ONCE], strict=True)
            ids, lengths = tokenizer.encode(texts)
            if (unknown := np.flatnonzero(ids == UNKNOWN)).size:
                row = lengths.cumsum().searchsorted(unknown[0], side="right")
                raise InputError(
                    f"The transcript of {plain(names[row])}, {texts[row]!r}, has a character that "
                    "the tokenizer lacks. Correct it, or leave out --tokenizer to train one."
                )
            output.append("labels", ids)
            subsets[subset] += map(corpus.Utterance, names, samples, lengths.tolist())
    corpus.write_splits(output, splits, subsets)
