"""Greedy CTC decoding, and two word error rates: the benchmark's and the usual one."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from algorithmic_efficiency.metrics import Rows


def greedy_decode(best: np.ndarray, paddings: np.ndarray) -> list[np.ndarray]:
    """Returns each row's labels, given the most likely id of each frame. The blank is id 0."""
    emits = (best != 0) & (paddings == 0)
    emits[:, 1:] &= best[:, 1:] != best[:, :-1]
    return [row[kept] for row, kept in zip(best, emits, strict=True)]


def _edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    above = list(range(len(second) + 1))
    for number, word in enumerate(first, 1):
        row = [number]
        for other, diagonal, up in zip(second, above, above[1:], strict=False):
            row.append(diagonal if word == other else 1 + min(diagonal, up, row[-1]))
        above = row
    return above[-1]


def textbook_counts(hypothesis: str, reference: str) -> tuple[int, int]:
    """Returns the number of word errors, and the number of words in the reference."""
    words = reference.split()
    return 0 if hypothesis == reference else _edit_distance(hypothesis.split(), words), len(words)


def official_counts(hypothesis: str, reference: str) -> tuple[int, int]:
    """Returns `textbook_counts` of the two texts as TensorFlow would print them.

    The targets were set on those. Printing adds two words that are always right, and attaches a
    quote to the first and the last word.
    """
    form = "tf.Tensor({!r}, shape=(), dtype=string)"
    return textbook_counts(form.format(hypothesis.encode()), form.format(reference.encode()))


@dataclasses.dataclass(frozen=True)
class Transcription:
    """Computes `ctc_loss`, `wer` and `textbook_wer`.

    The outputs have each utterance's `loss`, and `best`: the most likely id of each frame, and the
    frames' paddings.
    """

    detokenize: Callable[[np.ndarray], str]

    def collect(self, outputs: Mapping[str, Any], shard: Mapping[str, Any], count: int) -> Rows:
        labels, lengths = shard["targets"]
        decoded = greedy_decode(*(array[:count] for array in outputs["best"]))
        texts = [
            (self.detokenize(ids), self.detokenize(labels[row, : lengths[row]]))
            for row, ids in enumerate(decoded)
        ]
        return {
            "ctc_loss": np.stack([outputs["loss"][:count], lengths[:count]], axis=1, dtype=float),
            "wer": np.reshape([official_counts(*pair) for pair in texts], (count, 2)),
            "textbook_wer": np.reshape([textbook_counts(*pair) for pair in texts], (count, 2)),
        }

    def finalize(self, rows: Rows) -> dict[str, float]:
        """Returns each metric as the sum of its first column over the sum of its second."""
        # A diverged model's NaN logits decode to blanks, which would pass for an error rate.
        if np.isnan(rows["ctc_loss"]).any():
            return dict.fromkeys(rows, math.nan)
        totals = {name: pairs.sum(axis=0).tolist() for name, pairs in rows.items()}
        return {name: part / (whole or math.nan) for name, (part, whole) in totals.items()}
