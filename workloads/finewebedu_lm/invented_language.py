"""The generated documents of finewebedu_lm_mini.

A word belongs to a class. The next class depends on the two before it, like a grammar. Within the
class, the word depends either on the previous word or on the document's topic, which only the
context shows. Every choice has Zipf's frequencies, so there are rare things left to learn.
"""

import numpy as np

from .splitting import Documents

_CLASSES, _WORDS_PER_CLASS, _TOPICS = 16, 16, 4
_END_OF_TEXT = _CLASSES * _WORDS_PER_CLASS
VOCAB_SIZE = _END_OF_TEXT + 1
_DOCUMENTS, _SHORTEST, _LONGEST = 6000, 64, 256


def documents() -> Documents:
    # Only whole numbers are drawn, so every machine gets the same ids.
    random = np.random.RandomState(0)

    def rankings(*shape: int) -> np.ndarray:
        """Returns, for each context, the choices from most to least likely."""
        rows = [random.permutation(shape[-1]) for _ in range(np.prod(shape[:-1]))]
        return np.reshape(rows, shape)

    def ranks(count: int) -> np.ndarray:
        bounds = np.cumsum(100_000 // np.arange(1, count + 1) ** 2)
        return bounds.searchsorted(random.randint(bounds[-1], size=_DOCUMENTS), "right")

    next_class = rankings(_CLASSES, _CLASSES, _CLASSES)
    by_word = rankings(_END_OF_TEXT, _WORDS_PER_CLASS)
    by_topic = rankings(_TOPICS, _CLASSES, _WORDS_PER_CLASS)
    topics = random.randint(_TOPICS, size=_DOCUMENTS)
    ids = random.randint(_END_OF_TEXT, size=(_DOCUMENTS, _LONGEST))
    for at in range(2, _LONGEST):
        earlier, last = (ids[:, at - 2 : at] // _WORDS_PER_CLASS).T
        kind, rank = next_class[earlier, last, ranks(_CLASSES)], ranks(_WORDS_PER_CLASS)
        word = np.where(kind % 2, by_word[ids[:, at - 1], rank], by_topic[topics, kind, rank])
        ids[:, at] = kind * _WORDS_PER_CLASS + word

    lengths = random.randint(_SHORTEST, _LONGEST + 1, size=_DOCUMENTS)
    ids[np.arange(_DOCUMENTS), lengths - 1] = _END_OF_TEXT
    return Documents(ids[np.arange(_LONGEST) < lengths[:, None]].astype(np.uint16), lengths)
