"""Greedy decoding, and the two word error rates."""

import json
import math

import numpy as np
import pytest

from algorithmic_efficiency.metrics import word_errors
from tests.support import GOLDEN

CASES = json.loads((GOLDEN / "workloads" / "text_cases.json").read_text())["wer"]


@pytest.mark.parametrize("kind", ["official", "textbook"])
def test_counts_match_the_reference(kind):
    count = getattr(word_errors, f"{kind}_counts")
    got = [count(case["hypothesis"], case["reference"]) for case in CASES]
    assert got == [(case[f"{kind}_errors"], case[f"{kind}_words"]) for case in CASES]


def test_decoding_merges_neighbours_drops_blanks_and_goes_past_the_end_label():
    best = np.array([[5, 5, 0, 5, 2, 7, 9], [0, 0, 0, 0, 0, 0, 0]])
    paddings = np.array([[0, 0, 0, 0, 0, 0, 1]] * 2)
    assert [ids.tolist() for ids in word_errors.greedy_decode(best, paddings)] == [[5, 5, 2, 7], []]


def transcribe(losses):
    """Two utterances with one wrong word in five, and a row of filler."""
    metric = word_errors.Transcription(lambda ids: " ".join(f"W{i}" for i in ids if i != 2))
    best = np.array([[3, 9, 5, 2], [6, 0, 7, 7], [8, 8, 8, 8]])
    shard = {"targets": (np.array([[3, 4, 5, 2], [6, 7, 2, 0], [0] * 4]), np.array([4, 3, 0]))}
    outputs = {"loss": np.array(losses, np.float32), "best": (best, np.zeros_like(best))}
    shards = [metric.collect(outputs, shard, count) for count in (2, 0)]
    return metric.finalize({name: np.concatenate([s[name] for s in shards]) for name in shards[0]})


def test_rates_are_ratios_of_sums_without_the_filler():
    assert transcribe([10, 4, 99]) == {"ctc_loss": 2, "wer": 1 / 9, "textbook_wer": 1 / 5}


def test_a_diverged_model_has_no_error_rate():
    assert all(map(math.isnan, transcribe([math.nan, 4, 0]).values()))
