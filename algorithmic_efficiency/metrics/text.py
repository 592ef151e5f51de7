"""Corpus BLEU as sacreBLEU computes it by default, and the metrics of the two text workloads."""

import collections
import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from algorithmic_efficiency.metrics import Rows

_ORDERS = 4
_REPLACEMENTS = (
    ("<skipped>", ""),
    ("-\n", ""),
    ("\n", " "),
    ("&quot;", '"'),
    ("&amp;", "&"),
    ("&lt;", "<"),
    ("&gt;", ">"),
)
_SEPARATIONS = (
    # ASCII punctuation, except the apostrophe, comma, hyphen and full stop.
    (re.compile(r"([!-&(-+/:-@\[-`{-~])"), r" \1 "),
    # A full stop or comma is split off, unless it is between two digits.
    (re.compile(r"([^0-9])([.,])"), r"\1 \2 "),
    (re.compile(r"([.,])([^0-9])"), r" \1 \2"),
    (re.compile(r"([0-9])-"), r"\1 - "),
)


def tokenize_13a(text: str) -> list[str]:
    """Splits text into words and punctuation, like sacreBLEU's default tokenizer."""
    text = text.rstrip()
    for old, new in _REPLACEMENTS:
        text = text.replace(old, new)
    text = f" {text} "
    for pattern, spaced in _SEPARATIONS:
        text = pattern.sub(spaced, text)
    return text.split()


def bleu_counts(hypothesis: str, reference: str) -> list[int]:
    """Returns the nine counts of one sentence from which `bleu` is computed.

    They are the matching n-grams for n from 1 to 4, the hypothesis's n-grams for the same n, and
    the reference's length.
    """
    ours, theirs = tokenize_13a(hypothesis), tokenize_13a(reference)

    def ngrams(words: list[str], order: int) -> collections.Counter[tuple[str, ...]]:
        return collections.Counter(zip(*(words[i:] for i in range(order)), strict=False))

    orders = range(1, _ORDERS + 1)
    matches = [(ngrams(ours, n) & ngrams(theirs, n)).total() for n in orders]
    return [*matches, *(max(0, len(ours) - n + 1) for n in orders), len(theirs)]


def bleu(counts: np.ndarray) -> float:
    """Returns corpus BLEU, from 0 to 100, given the sum of `bleu_counts` over the sentences."""
    matches, totals, reference_length = counts[:_ORDERS], counts[_ORDERS:-1], counts[-1]
    if not totals.all():
        return 0.0
    # Exponential smoothing: the k-th order that has no match counts as 2^-k matches.
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0))
    brevity = min(0, 1 - reference_length / totals[0])
    return float(100 * np.exp(brevity + np.log(smoothed / totals).mean()))


class Perplexity:
    """Computes the mean `loss` per token and the perplexity (`ppl`), from each token's loss."""

    def collect(self, outputs: Any, shard: Mapping[str, Any], count: int) -> Rows:
        real = shard["weights"][:count] != 0
        losses = np.where(real, outputs["loss"][:count], 0)
        return {"loss": losses.sum(axis=1, dtype=np.float64), "tokens": real.sum(axis=1)}

    def finalize(self, rows: Rows) -> dict[str, float]:
        loss = rows["loss"].sum() / rows["tokens"].sum()
        with np.errstate(over="ignore"):
            return {"loss": float(loss), "ppl": float(np.exp(loss))}


@dataclasses.dataclass(frozen=True)
class Translation:
    """Computes `loss` and `accuracy` per token, and `bleu`.

    The outputs have each target token's `loss`, the most likely id at each position (`predicted`),
    and the `translations` that beam search found.
    """

    detokenize: Callable[[np.ndarray], str]
    end_id: int

    def _text(self, ids: np.ndarray) -> str:
        # Without an end id this keeps the first id alone, as every official result did.
        return self.detokenize(ids[: np.argmax(ids == self.end_id) + 1])

    def collect(self, outputs: Any, shard: Mapping[str, Any], count: int) -> Rows:
        targets, real = shard["targets"][:count], shard["weights"][:count] != 0
        pairs = zip(outputs["translations"][:count], targets, strict=True)
        counts = [bleu_counts(self._text(ours), self._text(theirs)) for ours, theirs in pairs]
        return {
            **Perplexity().collect(outputs, shard, count),
            "correct": (real & (outputs["predicted"][:count] == targets)).sum(axis=1),
            "bleu": np.array(counts, np.int64).reshape(count, 2 * _ORDERS + 1),
        }

    def finalize(self, rows: Rows) -> dict[str, float]:
        loss = Perplexity().finalize(rows)["loss"]
        if math.isnan(loss):
            # A diverged model's ids would give plausible numbers.
            return dict.fromkeys(("loss", "accuracy", "bleu"), math.nan)
        return {
            "loss": loss,
            "accuracy": float(rows["correct"].sum() / rows["tokens"].sum()),
            "bleu": bleu(rows["bleu"].sum(axis=0)),
        }
