"""From the subsets that a user has to the three splits, whichever files they were read from."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError

from . import MAX_CHARACTERS, MAX_SAMPLES, features

_log = logging.getLogger(__name__)

# The official number of pieces, which is also the default of --vocab_size.
VOCAB_SIZE = 1024
_OFFICIAL_SUBSETS = {
    "train": ["train-clean-100", "train-clean-360", "train-other-500"],
    "validation": ["dev-clean", "dev-other"],
    "test": ["test-clean"],
}
# The number of utterances in each split. Data with other numbers is unofficial.
OFFICIAL_SIZES = {"train": 263_840, "validation": 5348, "test": 2472}
BENCHMARK_SUBSETS = [name for names in _OFFICIAL_SUBSETS.values() for name in names]
# The benchmark has no use for the last, but a partial copy may.
SUBSETS = [*BENCHMARK_SUBSETS, "test-other"]


class Utterance(NamedTuple):
    """How much of the arrays `audio` and `labels` it takes."""

    name: str
    samples: int
    labels: int


def choose_splits(present: Sequence[str]) -> dict[str, list[str]]:
    """Returns the subsets that make up each split, given those that are present.

    A split that has none of its own borrows another, if possible not the training data.
    """
    own = {
        split: [name for name in names if name in present]
        for split, names in _OFFICIAL_SUBSETS.items()
    }
    spare = [name for name in ("test-other", "dev-other", "dev-clean") if name in present]
    train = own["train"] or spare[:1] or own["test"]

    def unseen(*choices: list[str]) -> list[str]:
        return next(filter(None, ([n for n in names if n not in train] for names in choices)), [])

    validation = unseen(own["validation"], spare, own["test"]) or train[:1]
    return {"train": train, "validation": validation, "test": own["test"] or validation}


def needed(splits: Mapping[str, Sequence[str]]) -> list[str]:
    """Returns each subset that the splits use once, the training data first."""
    return list(dict.fromkeys(name for names in splits.values() for name in names))


def write_splits(
    output: Writer, splits: Mapping[str, Sequence[str]], subsets: Mapping[str, Sequence[Utterance]]
) -> None:
    """Writes each split's spans. `subsets` has the utterances in the order of the arrays."""
    spans, start = {}, np.zeros(2, np.int64)
    for subset, utterances in subsets.items():
        if not utterances:
            raise InputError(
                f"{subset} has no utterance of at most {MAX_SAMPLES:,} samples and "
                f"{MAX_CHARACTERS} characters. Add some, or remove the subset."
            )
        _warn_of_hurried(utterances)
        lengths = np.array([utterance[1:] for utterance in utterances], np.int64)
        ends = start + lengths.cumsum(axis=0)
        # By name, so that the order in an archive or a directory changes no batch.
        order = np.argsort([utterance.name for utterance in utterances])
        spans[subset], start = np.stack([ends - lengths, lengths], axis=2)[order], ends[-1]
    for split, names in splits.items():
        joined = np.concatenate([spans[name] for name in names])
        output.append(f"{split}/audio_spans", joined[:, 0])
        output.append(f"{split}/labels_spans", joined[:, 1])
    output.info["subsets"] = dict(splits)
    output.info["examples"] = {split: output.rows(f"{split}/audio_spans") for split in splits}


def _warn_of_hurried(utterances: Sequence[Utterance]) -> None:
    names = [name for name, samples, labels in utterances if labels > features.real_logits(samples)]
    if names:
        _log.warning(
            "%d utterance(s), such as %s, have more labels than the audio has room for, and will "
            "not be learned. Check that audio and transcript belong together.",
            len(names),
            names[0],
        )


def unofficial_reason(output: Writer, vocab_size: int) -> str | None:
    splits, counts = output.info["subsets"], output.info["examples"]
    reasons = [
        f"the {split} split has {counts[split]:,} utterances of {' + '.join(splits[split])}, not "
        f"{OFFICIAL_SIZES[split]:,} of {' + '.join(names)}"
        for split, names in _OFFICIAL_SUBSETS.items()
        if (splits[split], counts[split]) != (names, OFFICIAL_SIZES[split])
    ]
    reasons += [
        f"the {split} split is training data"
        for split in ("validation", "test")
        if {*splits[split]} & {*splits["train"]}
    ]
    if vocab_size != VOCAB_SIZE:
        reasons.append(f"the vocabulary has {vocab_size:,} pieces, not {VOCAB_SIZE:,}")
    return "; ".join(reasons) or None
