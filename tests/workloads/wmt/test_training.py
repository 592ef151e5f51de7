"""Packed rows, and the two dropout rates."""

import itertools
import json

import numpy as np
import pytest

from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.errors import InputError
from tests.harness import key, make_pipeline, make_workload
from tests.support import GOLDEN
from tests.workloads.reference import EVAL, TRAIN
from tests.workloads.wmt.case import sentence_pairs

CASES = json.loads((GOLDEN / "workloads" / "text_cases.json").read_text())
SIDES = ("inputs", "targets")
PAIRS = sentence_pairs(100, *([pair[side] for pair in CASES["packing_pairs"]] for side in SIDES))


def queue(pipeline, rows, devices=1, **settings):
    sharding = Sharding(devices, range(devices))
    return InputQueue(pipeline, seed=0, batch_size=rows, sharding=sharding, place=dict, **settings)


@pytest.mark.parametrize(("rows", "devices"), [(1, 1), (3, 1), (8, 1), (8, 4)])
def test_packing_matches_the_reference_however_rows_are_batched(rows, devices):
    pipeline = make_pipeline("wmt", PAIRS, max_length=12)
    pipeline.order = lambda seed, epoch, offset: iter([np.arange(offset, 15)])
    packed = pipeline.join(list(itertools.islice(queue(pipeline, rows, devices), 7)))
    assert (packed.pop("weights") == (packed["targets"] > 0)).all()
    got = [{name: array[row].tolist() for name, array in packed.items()} for row in range(7)]
    assert got == CASES["packing_rows"]


def test_packed_rows_hold_each_pair_of_an_epoch_once():
    pipeline = make_pipeline("wmt_mini")
    size, stream, seen = pipeline.size("train"), queue(pipeline, 500, 2), []
    while stream.position < size:
        batch = next(stream)
        for row, segments in enumerate(batch["inputs_segmentation"].max(axis=1)):
            for segment in range(1, segments + 1):
                sides = (batch[s][row][batch[f"{s}_segmentation"][row] == segment] for s in SIDES)
                seen.append([side.tolist() for side in sides])
    assert len(seen) == stream.position
    single = pipeline.assemble("train", np.arange(size), size)
    pairs = zip(*(single[side].tolist() for side in SIDES), strict=True)
    assert sorted(seen[:size]) == sorted([[i for i in ids if i] for ids in p] for p in pairs)


def test_a_shorter_row_leaves_out_longer_pairs_and_an_unknown_piece_is_masked():
    data = sentence_pairs(10, [[3, 4, 5, 2], [3, 2], [6, 2]], [[3, 2], [3, 4, 5, 2], [7, 0, 2]])
    shard = make_pipeline("wmt", data, max_length=3).assemble("test", np.arange(1), 2)
    assert {name: array.tolist() for name, array in shard.items()} == {
        "inputs": [[6, 2, 0], [0, 0, 0]],
        "targets": [[7, 0, 2], [0, 0, 0]],
        "weights": [[True, False, True], [False] * 3],
    }
    with pytest.raises(InputError, match="No train pair fits in max_length=2"):
        make_pipeline("wmt", data, max_length=2)


@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=pytest.mark.slow)])
def test_the_auxiliary_rate_drives_the_attention_unless_the_call_gives_a_rate(framework):
    sizes = {"width": 8, "heads": 2, "mlp_width": 8, "layers": 1, "max_length": 12}
    workload = make_workload("wmt", framework, PAIRS, **sizes)
    batch = workload.place(next(queue(workload.pipeline, 2)))
    params, _ = workload.init_model_fn(key(workload), dropout_rate=0.0, aux_dropout_rate=0.5)

    def logits(mode, rate=None):
        outputs, _ = workload.model_fn(params, batch, None, mode, key(workload), False, rate)
        return workload.backend.to_host(outputs)

    assert not np.allclose(logits(TRAIN), logits(EVAL), atol=1e-3)
    np.testing.assert_allclose(logits(TRAIN, 0.0), logits(EVAL), atol=1e-5)
