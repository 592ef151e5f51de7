"""The NumPy metrics, the evaluation loop, and the copy to the host."""

import collections
import math
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from algorithmic_efficiency import metrics
from algorithmic_efficiency.backends.evaluation import Evaluator
from tests.harness import (
    FRAMEWORKS,
    compiles_little,
    key,
    make_backend,
    make_workload,
    minis_and_frameworks,
)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_sigmoid_does_not_overflow(dtype):
    largest = np.finfo(dtype).max
    logits = np.array([-np.inf, -largest, -1000, -1, 0, 1, 1000, largest, np.inf], dtype)
    with np.errstate(all="raise"):
        values = metrics.sigmoid(logits)
    assert values.dtype == dtype
    middle = [1 / (1 + math.e), 0.5, 1 / (1 + 1 / math.e)]
    np.testing.assert_allclose(values, [0, 0, 0, *middle, 1, 1, 1], rtol=2 * np.finfo(dtype).eps)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    seed=st.integers(0, 2**31),
    shape=st.tuples(st.integers(1, 60), st.integers(1, 5)),
    distinct_scores=st.sampled_from([1, 2, 5, 10_000]),
    shares=st.tuples(st.floats(0, 1), st.floats(0.1, 1)),
)
def test_map_agrees_with_scikit_learn(seed, shape, distinct_scores, shares):
    random = np.random.RandomState(seed)
    scores = (random.randint(distinct_scores, size=shape) / distinct_scores).astype(np.float32)
    labels, known = (random.rand(*shape) < share for share in shares)
    expected = [
        average_precision_score(y[k], s[k].astype(np.float64))
        for s, y, k in zip(scores.T, labels.T, known.T, strict=True)
        if y[k].any()
    ]
    want = np.mean(expected) if expected else math.nan
    got = metrics.mean_average_precision(scores, labels, known)
    assert got == pytest.approx(want, abs=1e-12, nan_ok=True)


def evaluate(metric, logits, targets, weights=None):
    shard = {"targets": np.array(targets), "weights": np.array(weights)}
    return metric.finalize(metric.collect(np.array(logits, np.float32), shard, len(logits)))


def test_nan_outputs_give_nan_and_not_a_plausible_number():
    results = [
        evaluate(metrics.Classification(), [[np.nan, 0], [1, 0]], [0, 0]),
        evaluate(metrics.MultiLabel(), [[np.nan], [1]], [[0], [1]], [[1], [1]]),
    ]
    assert all(math.isnan(value) for result in results for value in result.values())


def test_saturated_scores_tie_and_the_subset_is_a_prefix():
    result = evaluate(metrics.MultiLabel(1), [[50], [40]], [[1], [0]], [[1], [1]])
    assert result["mean_average_precision"] == 0.5
    assert result["mean_average_precision_official_subset"] == 1


@pytest.mark.parametrize(("name", "framework"), minis_and_frameworks(compiles_little))
def test_every_example_counts_once_at_any_batch_size(name, framework):
    workload = make_workload(name, framework)
    params, state = workload.init_model_fn(key(workload))
    pipeline, size = workload.pipeline, min(workload.num_validation_examples, 40)
    pipeline.size = lambda split: size
    shard = pipeline.assemble("validation", np.arange(size), 2 * size)
    logits = workload.backend.to_host(workload.eval_outputs(params, state, workload.place(shard)))
    metric = pipeline.metrics("validation")
    expected = {**metric.finalize(metric.collect(logits, shard, size)), "num_examples": size}
    for batch_size, workers in [(1, 0), (7, 2), (size - 1, 0), (1_000_000, 0)]:
        evaluator = Evaluator(
            workload, batch_size=batch_size, splits=["validation"], workers=workers
        )
        got = {k.partition("/")[2]: v for k, v in evaluator(params, state).items()}
        # Matrix products of other shapes round differently, which can swap two near-equal scores.
        assert got == pytest.approx(expected, rel=1e-4), batch_size
        loss = "ctc_loss" if "ctc_loss" in got else "loss"
        assert got[loss] == pytest.approx(expected[loss], rel=1e-6)


Pair = collections.namedtuple("Pair", "values paddings")


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_to_host_takes_any_nesting(framework):
    backend = make_backend(framework)
    tensor = backend.place(np.arange(3, dtype=np.float32))
    half = (
        tensor.bfloat16().requires_grad_() if framework == "pytorch" else tensor.astype("bfloat16")
    )
    nested = [Pair(tensor, (half,)), types.MappingProxyType({"a": [tensor], 2: {}})]
    pair, mapping = backend.to_host(nested)
    assert (type(pair), type(pair.paddings), mapping[2]) == (Pair, tuple, {})
    for array in (backend.to_host(tensor), pair.values, pair.paddings[0], mapping["a"][0]):
        assert (type(array), array.dtype, array.tolist()) == (np.ndarray, np.float32, [0, 1, 2])


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("stranger", ["text", None, {1}, 1.5])
def test_to_host_names_what_it_refuses_and_where(framework, stranger):
    with pytest.raises(TypeError) as caught:
        make_backend(framework).to_host({"logits": [np.zeros(1), Pair(np.zeros(1), stranger)]})
    assert "outputs['logits'][1].paddings" in str(caught.value)
    assert f"type is {type(stranger).__name__}" in str(caught.value)
