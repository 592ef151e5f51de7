"""Divides tokenized documents between training and validation, so that none is in both.

A document's side follows from a hash of its ids. So all copies of it are on one side, and the split
depends neither on the order of the files nor on their format.
"""

import hashlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.writer import Writer

from . import CONTEXT, VALIDATION_SEQUENCES

# The number of validation tokens that an evaluation scores.
VALIDATION_TOKENS = VALIDATION_SEQUENCES * (CONTEXT + 1)
# A tenth of all hashes are below this.
_HELD_OUT_BELOW = 2**64 // 10


class Documents(NamedTuple):
    # uint16, end to end. Each document has its end-of-text id.
    ids: np.ndarray
    lengths: np.ndarray

    def hashes(self) -> np.ndarray:
        ids = self.ids.astype("<u2", copy=False)
        bounds = itertools.pairwise([0, *self.lengths.cumsum().tolist()])
        digests = (hashlib.sha256(ids[start:end].data).digest()[:8] for start, end in bounds)
        return np.frombuffer(b"".join(digests), "<u8")

    def where(self, kept: np.ndarray) -> "Documents":
        return Documents(self.ids[kept.repeat(self.lengths)], self.lengths[kept])


def divide(documents: Documents, output: Writer | PartOutput) -> None:
    """Appends each document to train or held_out. Call `choose_validation` after the last."""
    hashes = documents.hashes()
    is_held_out = hashes < _HELD_OUT_BELOW
    held_out = documents.where(is_held_out)
    output.append("train/tokens", documents.where(~is_held_out).ids)
    output.append("held_out/tokens", held_out.ids)
    output.append_offsets("held_out/offsets", held_out.lengths)
    output.append("held_out/hashes", hashes[is_held_out])


def choose_validation(output: Writer, tokens: int = VALIDATION_TOKENS) -> None:
    """Writes the validation split. Only its start is scored, so that must be a fair sample.

    The order of the hashes gives one. A document is taken once, as its copy would come next to it,
    where a model could read it off.
    """
    output.append("validation/tokens", np.zeros(0, np.uint16))
    if not output.rows("held_out/hashes"):
        return
    for ids in _held_out_by_hash(output):
        output.append("validation/tokens", ids)
        if output.rows("validation/tokens") >= tokens:
            return


def _held_out_by_hash(output: Writer) -> Iterator[np.ndarray]:
    tokens, offsets = output.read("held_out/tokens"), output.read("held_out/offsets")
    for index in np.unique(output.read("held_out/hashes"), return_index=True)[1]:
        yield tokens[offsets[index] : offsets[index + 1]]
