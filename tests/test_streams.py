"""Packing against the reference, and the training stream as a function of seed and position."""

import contextlib
import itertools

import numpy as np
import pytest

from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.data import streams
from algorithmic_efficiency.data.prefetch import Workers
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from tests.harness import FRAMEWORKS, LAPTOP, MINIS, make_pipeline, make_workload, molecules
from tests.support import GOLDEN


def leaves(batch):
    found = {}
    nesting.map_leaves(lambda leaf, path: found.update({path: np.asarray(leaf)}), batch)
    return found


def queue(pipeline, **settings):
    defaults = {"seed": 3, "batch_size": 24, "sharding": Sharding(), "place": lambda batch: batch}
    return InputQueue(pipeline, **{**defaults, **settings})


@pytest.mark.parametrize(("layout", "devices"), [("one_shard", 1), ("two_shards_merged", 2)])
def test_packing_matches_the_reference(layout, devices):
    arrays = np.load(GOLDEN / "workloads" / "ogbg_packing.npz")
    raw = {name[10:]: arrays[name] for name in arrays if name.startswith("molecules/")}
    pipeline = make_pipeline("ogbg", molecules(**raw))
    cuts = streams.cut(pipeline, "train", np.arange(31), 4)
    shards = [pipeline.assemble("train", indices, 4) for indices in cuts]
    assert len(shards) // devices == len(arrays[f"{layout}/nodes"])
    for number in range(len(shards) // devices):
        batch = streams.as_batch(pipeline, shards[number * devices :][:devices])
        fields = {**batch.pop("inputs")._asdict(), **batch}
        assert fields.pop("globals") == {}
        for name, array in fields.items():
            np.testing.assert_array_equal(array, arrays[f"{layout}/{name}"][number], name)


def test_the_official_subset_is_the_first_eight_shards_of_4096():
    # 52 atoms each is twice the room for a graph, so a shard holds 2,048 of them.
    graphs, none = 20_000, np.zeros((0, 3))
    sizes = np.full(graphs, 52), np.zeros(graphs, int)
    data = molecules(np.zeros((52 * graphs, 9)), none, none[:, :2], *sizes, np.ones((graphs, 1)))
    assert make_pipeline("ogbg", data).metrics("validation").official_subset == 8 * 2048


@pytest.mark.parametrize("name", MINIS + LAPTOP)
@pytest.mark.parametrize("workers", [0, 2])
def test_the_stream_resumes_at_every_position_with_any_workers(name, workers):
    pipeline, alone = make_pipeline(name), make_pipeline(name)
    size = pipeline.size("train")
    with contextlib.closing(Workers(workers)) as pipeline.workers:
        unbroken = queue(pipeline, workers=workers, position=2 * size - 50)
        for _ in range(8):
            resumed = queue(alone, position=unbroken.position)
            np.testing.assert_equal(leaves(next(resumed)), leaves(next(unbroken)))
        unbroken.close()
    assert unbroken.position > 2 * size


@pytest.mark.parametrize("name", MINIS)
def test_each_epoch_has_every_example_once_in_a_new_order(name):
    pipeline, seen = make_pipeline(name), []
    pipeline.assemble_training = lambda indices, size, draw: seen.extend(indices)
    size = pipeline.size("train")
    for seed in (0, 1):
        stream = queue(pipeline, seed=seed, batch_size=100)
        while stream.position < 2 * size:
            next(stream)
        del seen[2 * size * (seed + 1) :]
    epochs = np.reshape(seen, (4, size))
    assert (np.sort(epochs) == np.arange(size)).all()
    assert len(set(map(bytes, epochs))) == 4


@pytest.mark.parametrize("name", MINIS + LAPTOP)
def test_ranks_hold_the_shards_of_one_global_batch(name):
    pipeline = make_pipeline(name)
    start = pipeline.size("train") - 50
    whole = queue(pipeline, sharding=Sharding(3, range(3)), position=start)
    ranks = [
        queue(pipeline, sharding=Sharding(3, range(r, r + 1)), position=start) for r in range(3)
    ]
    one_device = queue(pipeline, position=start)
    for _ in range(8):
        joined = leaves(pipeline.join([next(rank) for rank in ranks]))
        np.testing.assert_equal(joined, leaves(next(whole)))
        assert {rank.position for rank in ranks} == {whole.position}
        # Graphs are packed shard by shard. All else is the same on any number of devices.
        if name != "ogbg_mini":
            np.testing.assert_equal(joined, leaves(next(one_device)))


@pytest.mark.parametrize("name", MINIS)
def test_both_frameworks_draw_identical_batches(name):
    drawn = []
    for framework in FRAMEWORKS:
        workload = make_workload(name, framework)
        found = leaves(list(itertools.islice(queue(workload.pipeline, place=workload.place), 3)))
        if framework == "pytorch":
            # Its images have their channels first.
            found |= {k: v.transpose(0, 2, 3, 1) for k, v in found.items() if v.ndim == 4}
        drawn.append({path: leaf.ravel() for path, leaf in found.items()})
    np.testing.assert_equal(*drawn)
