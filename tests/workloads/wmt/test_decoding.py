"""Beam search and BLEU, against the reference cases and sacreBLEU."""

import json
import math

import numpy as np
import pytest
import sacrebleu
from hypothesis import given, settings
from hypothesis import strategies as st
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from algorithmic_efficiency.metrics import text
from algorithmic_efficiency.workloads.wmt import beam_search
from tests.harness import key, make_pipeline, make_workload
from tests.support import GOLDEN, external
from tests.workloads.wmt.case import assert_same_hypotheses, sentence_pairs

CASES = json.loads((GOLDEN / "workloads" / "text_cases.json").read_text())
TABLE = np.load(GOLDEN / "workloads" / "wmt_beam_search_table.npz")


class TableStep:
    def __init__(self, table):
        self.table, self.calls = table - np.log(np.exp(table).sum(axis=-1, keepdims=True)), 0

    def __call__(self, ids, ancestors, is_open):
        scores = self.table[np.arange(len(ids))[:, None], self.calls, ids]
        scores[~is_open] = -np.inf
        self.calls += 1
        assert (ancestors.sum(axis=-1) == self.calls).all()
        best = np.argsort(-scores)[..., : beam_search.CANDIDATES]
        return np.take_along_axis(scores, best, -1), best


@pytest.mark.parametrize("wanted", [1, 4])
@pytest.mark.parametrize("rows", [list(range(8)), *([row] for row in range(8))], ids=str)
def test_the_search_matches_the_table_in_any_batch(rows, wanted):
    step = TableStep(TABLE["table"][rows])
    found = beam_search.search(step, np.ones(len(rows), bool), 12, wanted=wanted)
    assert_same_hypotheses(found, TABLE["all_ids"][rows], TABLE["scores"][rows])


def test_filler_rows_and_a_diverged_model_do_not_prolong_the_search():
    def steps(table, is_real):
        step = TableStep(table)
        beam_search.search(step, np.array(is_real), 12)
        return step.calls

    alone = steps(TABLE["table"][[1]], [True])
    assert steps(TABLE["table"][[1, 6]], [True, False]) == alone
    assert steps(TABLE["table"][[1, 6]], [True, True]) > alone
    assert steps(np.nan * TABLE["table"][[1]], [True]) == 1


@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=pytest.mark.slow)])
def test_cached_scores_are_those_of_the_whole_model_for_long_translations(framework, monkeypatch):
    # Long enough for JAX's cache to grow twice, and with no way to end.
    monkeypatch.setattr(beam_search, "EOS", -1)
    sizes = {"width": 16, "heads": 2, "mlp_width": 16, "layers": 2, "max_length": 70}
    workload = make_workload("wmt", framework, sentence_pairs(50), **sizes)
    backend, (params, _) = workload.backend, workload.init_model_fn(key(workload))
    inputs = np.array([[5, 9, 7, 2], [8, 2, 0, 0]])
    found = workload.translate(params, backend.place(inputs), 4)
    targets = found.ids[..., 1:].reshape(8, -1).astype(np.int64)
    batch = backend.place({"inputs": inputs.repeat(4, axis=0), "targets": targets})
    losses = backend.to_host(workload.eval_outputs(params, None, batch))["loss"]
    # The whole model would take an id 0 for padding.
    comparable = targets.all(axis=1)
    assert comparable.sum() >= 4 and len(np.unique(targets, axis=0)) >= 4
    got, want = found.scores.ravel(), -losses.sum(axis=1)
    np.testing.assert_allclose(got[comparable], want[comparable], rtol=1e-4)


def corpus_counts(hypotheses, references):
    return np.sum(list(map(text.bleu_counts, hypotheses, references)), axis=0)


@pytest.mark.parametrize("case", CASES["bleu"])
def test_bleu_matches_the_reference(case):
    counts = corpus_counts(case["hypotheses"], case["references"])
    assert counts.tolist() == [*case["matches"], *case["totals"], case["ref_len"]]
    assert text.bleu(counts) == pytest.approx(case["score"], rel=1e-12)


@pytest.mark.parametrize("case", CASES["bleu_tokenization"])
def test_tokenization_matches_the_reference(case):
    assert text.tokenize_13a(case["text"]) == case["tokens"]


PIECES = [*map(chr, range(32, 127)), *"...,,--  19\n\tß„⁇", "&amp;", "&lt;", "&quot;", "<skipped>"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_tokenization_agrees_with_sacrebleu(line):
    assert text.tokenize_13a(line) == Tokenizer13a()(line.rstrip()).split()


@pytest.mark.parametrize("kept", [0.3, 0.7, 0.95])
@pytest.mark.parametrize("count", [3, 500])
def test_bleu_agrees_with_sacrebleu_on_news(kept, count):
    path = external("data/translation/wmt22/generaltest2022.de-en.ref.A.en")
    references, random = path.read_text().split("\n")[:count], np.random.RandomState(0)
    hypotheses = [" ".join(w for w in line.split() if random.rand() < kept) for line in references]
    for ours, theirs in ((hypotheses, references), (references, hypotheses)):
        want = sacrebleu.corpus_bleu(ours, [theirs]).score
        assert text.bleu(corpus_counts(ours, theirs)) == pytest.approx(want, rel=1e-12)


def test_a_translation_is_cut_at_its_end_and_one_without_an_end_to_one_id():
    metrics = make_pipeline("wmt", sentence_pairs(10)).metrics("validation")
    targets = np.array([[3, 4, 5, 6, 2, 0]] * 3)
    outputs = {
        "loss": np.ones((3, 6)),
        "predicted": np.array([[3, 4, 9, 9, 9, 0]] * 3),
        "translations": np.array([[3, 4, 5, 6, 2, 7], [3, 4, 5, 6, 7, 8], [9] * 6]),
    }
    shard = {"targets": targets, "weights": targets > 0}
    got = metrics.finalize(metrics.collect(outputs, shard, 2))
    # Five words, all right, where the references have eight.
    assert got == pytest.approx({"loss": 1, "accuracy": 0.4, "bleu": 100 * math.exp(1 - 8 / 5)})
    outputs["loss"][0, 0] = np.nan
    assert all(map(math.isnan, metrics.finalize(metrics.collect(outputs, shard, 2)).values()))
