"""From sentence pairs, whatever their source, to the prepared arrays."""

import array
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Self

import numpy as np

from algorithmic_efficiency.data.parts import Part, convert_parts
from algorithmic_efficiency.data.prepare import subwords
from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError

from . import MAX_LENGTH

_log = logging.getLogger(__name__)

_PAIRS_PER_PART = 20_000
# TFDS keeps the train split in so many shards, and reads so many records of each in turn.
_SHARDS = _RECORDS_PER_TURN = 16

# German and English.
Pair = tuple[str, str]


@dataclasses.dataclass(frozen=True)
class Pairs:
    """A split's text in a scratch file, so that it can be read in any order in little memory."""

    path: Path
    # (pairs, 3): where a pair begins in the file, where its English does, and where it ends.
    bounds: np.ndarray

    @classmethod
    def spool(cls, path: Path, pairs: Iterable[Pair]) -> Self:
        ends = array.array("q", [0])
        with path.open("wb") as file:
            for text in itertools.chain.from_iterable(pairs):
                ends.append(ends[-1] + file.write(text.encode()))
        marks = np.asarray(ends)
        return cls(path, np.stack([marks[:-1:2], marks[1::2], marks[2::2]], axis=1))

    def __len__(self) -> int:
        return len(self.bounds)

    def take(self, which: slice | np.ndarray) -> Self:
        return dataclasses.replace(self, bounds=self.bounds[which])

    def __iter__(self) -> Iterator[Pair]:
        with self.path.open("rb", buffering=0) as file:
            for start, middle, end in map(np.ndarray.tolist, self.bounds):
                file.seek(start)
                both = file.read(end - start)
                yield both[: middle - start].decode(), both[middle - start :].decode()


def vocabulary_text(train: Pairs) -> Iterator[str]:
    """Yields both languages' sentences, in the order in which the official set-up reads them."""
    edges = [round(len(train) * shard / _SHARDS) for shard in range(_SHARDS + 1)]
    for turn in range(0, max(np.diff(edges)), _RECORDS_PER_TURN):
        for start, end in itertools.pairwise(edges):
            for pair in train.take(slice(start + turn, min(start + turn + _RECORDS_PER_TURN, end))):
                yield from pair


@functools.lru_cache(maxsize=1)
def _tokenizer(model: bytes) -> subwords.Tokenizer:
    return subwords.Tokenizer(model)


def _encode(pairs: list[Pair], output: PartOutput, *, split: str, model: bytes) -> int:
    """Returns how many pairs were too long."""
    sides = [_tokenizer(model).encode(texts) for texts in zip(*pairs, strict=True)]
    lengths = np.stack([side_lengths for _, side_lengths in sides], axis=1)
    fits = (lengths <= MAX_LENGTH).all(axis=1)
    for name, (ids, side_lengths) in zip(("inputs", "targets"), sides, strict=True):
        output.append(f"{split}/{name}", ids[fits.repeat(side_lengths)])
    output.append(f"{split}/lengths", lengths[fits].astype(np.uint16))
    return int((~fits).sum())


def _parts(split: str, pairs: Pairs) -> Iterator[Part]:
    for first in range(0, len(pairs), _PAIRS_PER_PART):
        some = list(pairs.take(slice(first, first + _PAIRS_PER_PART)))
        yield Part(f"The {split} split from pair {first + 1:,}", some, size=len(some))


def write(
    output: Writer,
    splits: Mapping[str, Pairs],
    tokenizer: subwords.Tokenizer,
    *,
    workers: int | None = None,
) -> None:
    output.info.update(examples={}, too_long={}, vocab_size=tokenizer.size)
    for split, pairs in splits.items():
        too_long = sum(
            convert_parts(
                output,
                functools.partial(_encode, split=split, model=tokenizer.model),
                _parts(split, pairs),
                label=f"Tokenizing {split}",
                # Two bytes for an id, which stands for four or five of text.
                needed_bytes=pairs.path.stat().st_size // 2,
                unit="pairs",
                total=len(pairs),
                workers=workers if len(pairs) > _PAIRS_PER_PART else 1,
            )
        )
        if too_long == len(pairs):
            raise InputError(
                f"No {split} pair has at most {MAX_LENGTH} ids on both sides. "
                "Give one sentence a line."
            )
        if too_long:
            _log.info("Left out %d %s pairs with over %d ids a side.", too_long, split, MAX_LENGTH)
        output.info["examples"][split] = len(pairs) - too_long
        output.info["too_long"][split] = too_long
