"""Parallel text: WMT's public archives, packed or not, and a user's own aligned files."""

import dataclasses
import hashlib
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from algorithmic_efficiency.data.prepare.archives import unpack_tar
from algorithmic_efficiency.data.recipe import Download
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

from .._tokens import lines
from .corpus import Pair, Pairs

_log = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 1 << 20
_MAX_ARCHIVE_BYTES = 32 << 30
_SEGMENT = re.compile(r'<seg id="\d+">(.*)</seg>')
_OWN_PREFIXES = {"train": ("train",), "validation": ("val", "dev"), "test": ("test",)}
_OWN_NAME = re.compile(r"(?P<stem>.+)\.(?P<language>de|en)(\.txt)?(\.gz)?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Corpus:
    # As TFDS calls it. The order of the pairs depends on this.
    name: str
    split: str
    archive: Download
    # German and English.
    members: tuple[str, str]


def _both(stem: str) -> tuple[str, str]:
    return f"{stem}.de", f"{stem}.en"


# The sizes and checksums are those that TensorFlow Datasets records.
DOWNLOADS = _EUROPARL, _COMMON_CRAWL, _NEWS, _RAPID, _DEV = (
    Download(
        url="http://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
        size_bytes=657_632_379,
        sha256="0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
    ),
    Download(
        url="http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
        size_bytes=918_311_367,
        sha256="c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
    ),
    Download(
        url="http://data.statmt.org/wmt17/translation-task/training-parallel-nc-v12.tgz",
        size_bytes=168_591_139,
        sha256="2b45f30ef1d550d302fd17dd3a5cbe19134ccc4c2cf50c2dae534aee600101a2",
    ),
    Download(
        url="http://data.statmt.org/wmt18/translation-task/rapid2016.tgz",
        size_bytes=161_050_516,
        sha256="41557dd5d8f0ed3a6d98bce3b798b1a9d3b68361eb99d902329ddbb943a6b55a",
    ),
    Download(
        url="http://data.statmt.org/wmt19/translation-task/dev.tgz",
        size_bytes=38_654_961,
        sha256="7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7",
    ),
)
CORPORA = (
    Corpus("europarl_v7", "train", _EUROPARL, _both("training/europarl-v7.de-en")),
    Corpus("commoncrawl", "train", _COMMON_CRAWL, _both("commoncrawl.de-en")),
    Corpus("newscommentary_v12", "train", _NEWS, _both("training/news-commentary-v12.de-en")),
    Corpus("rapid_2016", "train", _RAPID, _both("rapid2016.de-en")),
    Corpus("newstest2013", "validation", _DEV, _both("dev/newstest2013")),
    Corpus(
        "newstest2014",
        "test",
        _DEV,
        ("dev/newstest2014-deen-src.de.sgm", "dev/newstest2014-deen-ref.en.sgm"),
    ),
)


def find_public(folder: Path) -> dict[Corpus, list[Path]]:
    """Returns the archive, or else the two text files, of each corpus that is in `folder`."""
    found = {}
    for corpus in CORPORA:
        unpacked, archive = [folder / m for m in corpus.members], folder / corpus.archive.name
        if archive.is_file() and not all(map(Path.is_file, unpacked)):
            found[corpus] = [archive]
        elif any(map(Path.is_file, unpacked)):
            found[corpus] = unpacked
    return found


def read_public(output: Writer, split: str, found: dict[Corpus, list[Path]]) -> Pairs:
    """Returns a split's pairs in TFDS's order: by the MD5 of the split, corpus and line."""
    digests = bytearray()

    def pairs() -> Iterator[Pair]:
        for corpus, paths in found.items():
            if corpus.split != split:
                continue
            _log.info("Reading %s", corpus.name)
            names: Sequence[object] = paths
            if len(paths) == 1:
                names = [f"{member} in {paths[0]}" for member in corpus.members]
                paths = _unpacked(output, paths[0], corpus)
            sides: list[Iterable[str]] = [
                lines.read(path, MAX_LINE_CHARACTERS, name)
                for path, name in zip(paths, names, strict=True)
            ]
            if corpus.members[0].endswith(".sgm"):
                sides = [(m[1] for m in map(_SEGMENT.match, side) if m) for side in sides]
            for number, pair in _aligned(sides, names):
                key = f"{split}{corpus.name}/0/{number}".encode()
                digests.extend(hashlib.md5(key, usedforsecurity=False).digest())
                yield pair

    spooled = Pairs.spool(output.scratch / f"{split}.text", pairs())
    return spooled.take(np.frombuffer(digests, "S16").argsort())


def _unpacked(output: Writer, archive: Path, corpus: Corpus) -> list[Path]:
    wanted = {Path(member).name for each in CORPORA for member in each.members}
    folder = unpack_tar(archive, output.scratch, wanted.__contains__, _MAX_ARCHIVE_BYTES)
    paths = [folder / Path(member).name for member in corpus.members]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise InputError(f"{archive} lacks {' and '.join(missing)}. Get a fresh copy.")
    return paths


def _aligned(
    sides: Sequence[Iterable[str]], names: Sequence[object], *, own: bool = False
) -> Iterator[tuple[int, Pair]]:
    """Yields the pairs that have no empty side, with their line numbers, counted from 0."""
    rows = enumerate(itertools.zip_longest(*sides))
    halves, ends_on_half = 0, False
    for number, (german, english) in rows:
        if german and english:
            ends_on_half = False
            yield number, (german, english)
        elif not german and not english:
            continue
        elif german is None or english is None:
            shorter, longer = names if german is None else names[::-1]
            total = number + 1 + sum(1 for _ in rows)
            raise InputError(
                f"{longer} has {total:,} lines, and {shorter} fewer. Line N of one must translate "
                "line N of the other: align them."
            )
        else:
            halves, ends_on_half = halves + 1, True
    # An editor's final empty line would otherwise make up for a line that was lost.
    if own and ends_on_half:
        raise InputError(
            f"{names[0]} and {names[1]} have their last sentences on different lines. Line N of "
            "one must translate line N of the other: align them."
        )
    if halves:
        _log.info("Left out %d pairs with an empty side, of %s and %s.", halves, *names)


def find_own(folder: Path) -> dict[str, list[Path]]:
    """Returns each split's files, such as train.de and train.en. Empty if train has none."""
    names = sorted(path.name for path in folder.iterdir() if _OWN_NAME.fullmatch(path.name))
    found = {
        split: [folder / name for name in names if name.lower().startswith(prefixes)]
        for split, prefixes in _OWN_PREFIXES.items()
    }
    return found if found["train"] else {}


def check_own(folder: Path, found: dict[str, list[Path]]) -> None:
    for split, paths in found.items():
        parts = [match for path in paths if (match := _OWN_NAME.fullmatch(path.name))]
        languages = [part["language"].lower() for part in parts]
        if languages != ["de", "en"] or parts[0]["stem"] != parts[1]["stem"]:
            have = ", ".join(plain(path.name) for path in paths) or "none"
            prefixes = " or ".join(_OWN_PREFIXES[split])
            raise InputError(
                f"The {split} split needs exactly two files, NAME.de and NAME.en, where NAME "
                f"begins with {prefixes}. {folder} has {have}. Add, rename or move files."
            )


def read_own(output: Writer, split: str, paths: Sequence[Path]) -> Pairs:
    sides = [map(str.strip, lines.read(path, MAX_LINE_CHARACTERS)) for path in paths]
    pairs = (pair for _, pair in _aligned(sides, paths, own=True))
    return Pairs.spool(output.scratch / f"{split}.text", pairs)
