"""Real gloo processes on the loopback interface, against a single process."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.algorithms.driver import assert_close
from tests.support import python


@pytest.mark.parametrize("world_size", [2, 3])
def test_ranks_train_as_one_process_does(world_size, tmp_path):
    from tests.algorithms.rank import problems, train

    def start(rank):
        python("-m", "tests.algorithms.rank", rank, world_size, tmp_path)
        return pickle.loads((tmp_path / f"{rank}.pickle").read_bytes())

    with ThreadPoolExecutor(world_size) as pool:
        ranks = list(pool.map(start, range(world_size)))

    # The ranks that do not own the faulty block stop as well, at the same step.
    assert [rank["diverging"] for rank in ranks] == [{"diverged_at": 6}] * world_size
    for name, problem in problems().items():
        if name == "diverging":
            continue
        alone, first = train(problem), ranks[0][name]
        assert_close(first["weights"], alone["weights"], 2e-6)
        for rank in ranks[1:]:
            assert_close(rank[name]["weights"], first["weights"], 0)
        for step, row in alone["log"].items():
            assert first["log"][step] == pytest.approx(row, rel=1e-3)

    def owned(name):
        return [rank[name]["owned"] for rank in ranks]

    assert owned("one_block") == [16, 0, 0][:world_size]
    assert owned("very_large") == [524_288 + 16, 475_712, 0][:world_size]
    if world_size == 2:
        # From the reference's list of owners, and its sizes of blocks.
        owners, sizes = [1, 1, 1, 0, 1, 0, 0, 1, 0], [4, 2, 16, 4, 8, 2, 48, 12, 4]
        assert owned("shampoo_point4_root2_momentum") == np.bincount(owners, sizes).tolist()
