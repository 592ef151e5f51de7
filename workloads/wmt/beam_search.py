"""Beam search, in NumPy, for both frameworks. Only a few numbers a hypothesis leave the device.

The key-value cache is never reordered. At each step, a sentence's hypotheses add one slot each to
it, and each hypothesis attends to the slots of its own ancestors. So the hypotheses are the
decoder's query axis, and they share one copy of the encoder's keys and values too.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from algorithmic_efficiency.data.prepare.subwords import EOS

BEAMS = 4
# Each hypothesis ends in at most one way, so this many leave `BEAMS` that go on.
CANDIDATES = 2 * BEAMS
_LENGTH_EXPONENT = 0.6


class Step(Protocol):
    def __call__(
        self, ids: np.ndarray, ancestors: np.ndarray, is_open: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Feeds the decoder the newest `ids` (sentences, BEAMS), which fill the next slots.

        `ancestors` (sentences, BEAMS, slots) says which of the slots so far, the new ones included,
        a hypothesis sees. Returns the log-probabilities of each hypothesis's `CANDIDATES` likeliest
        next ids, and those ids. Once a sentence is not `is_open`, minus infinity will do for it.
        """


class Hypotheses(NamedTuple):
    """Best first. An empty place scores minus infinity."""

    # (sentences, hypotheses, max_length), from the start token on.
    ids: np.ndarray
    scores: np.ndarray


def _length_penalty(length: int) -> float:
    return ((5 + length) / 6) ** _LENGTH_EXPONENT


def _best(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns an index that selects the `count` highest scores of each row."""
    return np.arange(len(scores))[:, None], np.argsort(-scores, kind="stable")[:, :count]


def search(
    step: Step,
    is_real: np.ndarray,
    max_length: int,
    *,
    wanted: int = 1,
    everywhere: Callable[[bool], bool] = bool,
) -> Hypotheses:
    """Returns each sentence's `wanted` best finished hypotheses, or live ones if none finished.

    It stops once no sentence that `is_real` can improve on those, so a result does not depend on
    the rest of the batch. `everywhere` is for processes that must stop at the same step.
    """
    count = len(is_real)
    live = Hypotheses(np.zeros((count, BEAMS, max_length), np.int32), np.zeros((count, BEAMS)))
    live.scores[:, 1:] = -np.inf
    finished = Hypotheses(live.ids[:, :wanted], np.full((count, wanted), -np.inf))
    own_slots = np.broadcast_to(np.eye(BEAMS, dtype=bool), (count, BEAMS, BEAMS))
    ancestors, is_open = own_slots.copy(), is_real

    for length in range(1, max_length):
        log_probabilities, next_ids = step(live.ids[..., length - 1].copy(), ancestors, is_open)
        totals = (live.scores[..., None] + log_probabilities).reshape(count, -1)
        # A diverged model then stops at once.
        totals[np.isnan(totals)] = -np.inf
        sentences, chosen = _best(totals, CANDIDATES)
        totals, parents = totals[sentences, chosen], chosen // next_ids.shape[-1]
        ids = live.ids[sentences, parents]
        ids[..., length] = next_ids.reshape(count, -1)[sentences, chosen]
        ends = ids[..., length] == EOS

        new_scores = np.where(ends, totals / _length_penalty(length), -np.inf)
        scores = np.concatenate([finished.scores, new_scores], axis=1)
        kept = _best(scores, wanted)
        finished = Hypotheses(np.concatenate([finished.ids, ids], axis=1)[kept], scores[kept])

        totals[ends] = -np.inf
        kept = _best(totals, BEAMS)
        live = Hypotheses(ids[kept], totals[kept])
        ancestors = np.concatenate([ancestors[sentences, parents[kept]], own_slots], axis=-1)

        # A log-probability only falls, and the penalty that divides it only grows.
        within_reach = live.scores[:, 0] / _length_penalty(max_length)
        is_open = is_open & (within_reach > finished.scores[:, -1])
        if everywhere(not is_open.any()):
            break

    has_finished = finished.scores[:, :1] > -np.inf
    return Hypotheses(
        np.where(has_finished[..., None], finished.ids, live.ids[:, :wanted]),
        np.where(has_finished, finished.scores, live.scores[:, :wanted]),
    )
