"""The generated sentence pairs of wmt_mini.

The two languages share no word. In the source, as in German, an article shows its noun's gender
and case, the object may come first, and a past verb goes last. The target always has subject, verb
and object in that order, and its adjectives follow their noun. So a translation must look words up,
reorder them and read the articles. Words are drawn with Zipf's frequencies.
"""

import bisect
import itertools

import numpy as np

VOCAB_SIZE = 320
_PAIRS = {"train": 20_000, "validation": 256, "test": 64}
_WORDS = {"noun": 48, "verb": 20, "adjective": 16, "preposition": 4}
# By case, and then by gender.
_ARTICLES = (("der", "dia", "dos"), ("den", "die", "das"), ("dem", "dir", "dum"))


class _Grammar:
    def __init__(self) -> None:
        # Only whole numbers are drawn, so every machine gets the same text.
        self._random = np.random.RandomState(0)
        spellings = [
            iter(self._random.permutation(list(map("".join, itertools.product(*letters)))).tolist())
            for letters in (("bghkw", "aeiou", "chkrz"), ("flmpv", "aeiou", "lmnst"))
        ]
        self._lexicon = {
            kind: [(next(spellings[0]), next(spellings[1])) for _ in range(count)]
            for kind, count in _WORDS.items()
        }
        self._bounds = list(itertools.accumulate(10_000 // (rank + 2) for rank in range(100)))

    def _one_in(self, count: int) -> bool:
        return self._random.randint(count) == 0

    def _word(self, kind: str) -> tuple[int, str, str]:
        rank = bisect.bisect(self._bounds, self._random.randint(self._bounds[_WORDS[kind] - 1]))
        return rank, *self._lexicon[kind][rank]

    def _phrase(self, case: int) -> tuple[str, str]:
        rank, source, target = self._word("noun")
        if self._one_in(2):
            _, before, after = self._word("adjective")
            source, target = f"{before} {source}", f"{target} {after}"
        return f"{_ARTICLES[case][rank % 3]} {source}", f"the {target}"

    def sentence(self) -> tuple[str, str]:
        subject, object_, (_, *verb) = self._phrase(0), self._phrase(1), self._word("verb")
        first, second = (object_, subject) if self._one_in(3) else (subject, object_)
        rest = ["", ""]
        if self._one_in(2):
            words = zip(self._word("preposition")[1:], self._phrase(2), strict=True)
            rest = [f" {preposition} {phrase}" for preposition, phrase in words]
        if self._one_in(2):
            source = f"{first[0]} hat {second[0]}{rest[0]} {verb[0]}."
            return source, f"{subject[1]} did {verb[1]} {object_[1]}{rest[1]}."
        source = f"{first[0]} {verb[0]} {second[0]}{rest[0]}."
        return source, f"{subject[1]} {verb[1]} {object_[1]}{rest[1]}."


def splits() -> dict[str, list[tuple[str, str]]]:
    """Returns each split's sentence pairs. No English sentence occurs twice."""
    grammar = _Grammar()
    by_target: dict[str, tuple[str, str]] = {}
    while len(by_target) < sum(_PAIRS.values()):
        pair = grammar.sentence()
        by_target.setdefault(pair[1], pair)
    pairs = iter(by_target.values())
    return {split: list(itertools.islice(pairs, count)) for split, count in _PAIRS.items()}
