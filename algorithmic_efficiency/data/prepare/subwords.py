"""SentencePiece vocabularies for the translation and speech workloads.

Only preparation needs the library, for a `Tokenizer`. It stores the text of each id in a table,
from which a run's `Detokenizer` turns ids back into text.
"""

import io
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from algorithmic_efficiency.data.prepare.archives import File
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError, require_extra
from algorithmic_efficiency.io.terminal import plain

# The unknown piece is also the padding, and the blank of CTC.
UNKNOWN, BOS, EOS = 0, 1, 2
# Ids are stored as uint16.
MAX_PIECES = 1 << 16
MAX_MODEL_BYTES = 64 << 20

_TRAINING_BYTES = 10**7
_TABLE, _MODEL = "vocabulary/table", "vocabulary/model"


def _library() -> Any:
    require_extra("text", "Tokenizing text", "sentencepiece")
    import sentencepiece

    return sentencepiece


def _leading(lines: Iterable[str]) -> Iterator[str]:
    """Yields the first lines, until they add up to `_TRAINING_BYTES`."""
    written = 0
    for line in lines:
        yield line
        written += len(line.encode()) + 1
        if written >= _TRAINING_BYTES:
            return


class Tokenizer:
    def __init__(self, model: bytes, where: object = "The vocabulary") -> None:
        """Loads the serialized SentencePiece `model`, which errors refer to as `where`."""
        self.model = model
        self._processor = processor = _library().SentencePieceProcessor()
        remedy = "Name the official set-up's vocabulary, or leave it out to train one."
        try:
            processor.LoadFromSerializedProto(model)
        except (RuntimeError, ValueError):
            raise InputError(f"{where} is not a SentencePiece model. {remedy}") from None
        self.size: int = processor.GetPieceSize()
        special = processor.unk_id(), processor.bos_id(), processor.eos_id()
        if special != (UNKNOWN, BOS, EOS):
            fault = f"has the unknown, start and end ids {special}, not (0, 1, 2)"
        elif self.size > MAX_PIECES:
            fault = f"has {self.size:,} pieces, more than the limit of {MAX_PIECES:,}"
        elif any(map(processor.IsByte, range(self.size))):
            fault = "has pieces for single bytes, which are not supported"
        else:
            return
        raise InputError(f"{where} {fault}. {remedy}")

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(f"The tokenizer {path} is not a file. Name a SentencePiece model.")
        return cls(File(path).read(MAX_MODEL_BYTES), path)

    @classmethod
    def train(cls, lines: Iterable[str], size: int, kind: str = "unigram") -> Self:
        """Trains a vocabulary of `size` pieces on the first 10 MB of `lines`, given without ends.

        The benchmark uses "unigram", whose pieces depend on the version of the library. Those of
        "bpe" depend only on counts, which suits data with a fixed content hash.
        """
        if not EOS + 1 < size <= MAX_PIECES:
            raise InputError(f"--vocab_size={size} is not between 4 and {MAX_PIECES:,}.")
        library, model = _library(), io.BytesIO()
        # Read first, as the library would wrap an error that `lines` raises.
        text = list(_leading(lines))
        try:
            library.SentencePieceTrainer.Train(
                sentence_iterator=iter(text),
                model_writer=model,
                vocab_size=size,
                character_coverage=1.0,
                model_type=kind,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            cause = plain(str(error).rpartition("] ")[2].strip() or "there is too little text")
            raise InputError(
                f"Cannot train a vocabulary of {size:,} pieces on this text ({cause}). "
                "Change --vocab_size, or name a vocabulary with --tokenizer."
            ) from None
        return cls(model.getvalue())

    def encode(self, texts: Sequence[str], threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Returns the texts' concatenated uint16 ids and their lengths. Each ends in EOS."""
        encoded = self._processor.Encode(list(texts), add_eos=True, num_threads=threads)
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return np.fromiter(itertools.chain.from_iterable(encoded), np.uint16), lengths

    def would_give(self, ids: np.ndarray) -> bool:
        """Returns whether decoding these ids, which end in EOS, and encoding again gives them."""
        return np.array_equal(self.encode([self._processor.Decode(ids.tolist())])[0], ids)

    def save(self, output: Writer, *, with_model: bool = True) -> None:
        """Stores the table that `Detokenizer` reads and, if `with_model`, the model itself.

        A mini leaves the model out, because its bytes depend on the library's version.
        """
        decode = self._processor.Decode
        skipped = len(decode([UNKNOWN]))
        table = [(decode([i]), decode([UNKNOWN, i])[skipped:]) for i in range(self.size)]
        output.append(_TABLE, np.frombuffer(json.dumps(table).encode(), np.uint8))
        if with_model:
            output.append(_MODEL, np.frombuffer(self.model, np.uint8))


class Detokenizer:
    """Turns ids into the same text as SentencePiece, using what `Tokenizer.save` stored."""

    def __init__(self, prepared: Prepared) -> None:
        # A piece loses its leading space at the start of a text.
        self._at_start, self._later = zip(
            *json.loads(prepared.array(_TABLE).tobytes()), strict=True
        )
        self.size = len(self._later)

    def __call__(self, ids: np.ndarray) -> str:
        """Returns the text without BOS and EOS. An unknown piece is a double question mark."""
        remaining = iter(ids.tolist())
        start = next(filter(None, (self._at_start[i] for i in remaining)), "")
        return start + "".join([self._later[i] for i in remaining])
