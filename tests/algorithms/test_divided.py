"""In JAX, the devices divide the work of Shampoo and SOAP, and train as one device does."""

import pickle

import pytest

from tests.algorithms.driver import assert_close
from tests.support import python


@pytest.mark.slow
@pytest.mark.end_to_end
@pytest.mark.parametrize(("algorithm", "rounds"), [("shampoo", 2), ("soap", 1)])
def test_three_devices_divide_the_work_of_one(tmp_path, algorithm, rounds):
    def train(devices):
        (folder := tmp_path / devices).mkdir()
        command = "-m", "tests.algorithms.divided", algorithm, folder
        python(*command, env={"JAX_NUM_CPU_DEVICES": devices}, framework="jax")
        return pickle.loads((folder / "results.pickle").read_bytes())

    one, three = train("1"), train("3")
    assert_close(three["weights"], one["weights"], 5e-6)
    assert_close(three["resumed"], three["weights"], 0)
    assert (one["steps"], three["steps"]) == (1, 1), "the step is compiled again"
    # Each matrix has two factors. Five matrices are padded to six, and none is decomposed twice.
    assert (one["decomposed"][4], three["decomposed"][4]) == (10 * rounds, 12 * rounds)
    assert one["decomposed"][3] == three["decomposed"][3] == 6 * rounds
    assert three["bytes"] < 0.45 * one["bytes"]
