"""On eight devices, a JAX step sends its gradients and little else."""

import json

import pytest

from algorithmic_efficiency import rules
from tests.collectives import moved_bytes
from tests.support import python

# An embedding that is tied to other layers has its gradient summed over the devices for each use.
TIED_BYTES = {"finewebedu_lm": 50_257 * 1024 * 4, "wmt": 2 * 32_000 * 1024 * 4}


def measure(name, algorithm="nadamw"):
    command = "-m", "tests.collectives", f"--algorithm={algorithm}", name
    done = python(*command, env={"JAX_NUM_CPU_DEVICES": "8"}, framework="jax", timeout=900)
    return json.loads(done.stdout)


def test_a_program_is_read():
    program = """
    %a = (f32[2,3]{1,0}, f32[]) all-reduce(%b, %c), channel_id=1
    %d = f32[2,3]{1,0} get-tuple-element(%all-reduce.1), index=0
    %e = (bf16[1], bf16[8]) all-gather-start(%f)
    %g = bf16[8]{0} all-gather-done(%e)
    ROOT %h = pred[5]{0} collective-permute(%i)
    """
    assert moved_bytes(program) == {"all-reduce": 28, "all-gather": 16, "collective-permute": 5}


@pytest.mark.slow
@pytest.mark.end_to_end
@pytest.mark.parametrize("name", rules.version("2026").scored)
def test_a_full_size_step_moves_about_its_gradients(name):
    found = measure(name)
    moved = sum(found["moved"].values()) - TIED_BYTES.get(name, 0)
    # ogbg sums some gradients while they are still factors, which are smaller.
    assert 0.85 * found["gradients"] < moved < 1.01 * found["gradients"], found


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["shampoo", "soap"])
def test_divided_work_adds_only_the_updates(algorithm):
    found = measure("ogbg", algorithm)
    assert found["moved"].keys() == {"all-reduce", "all-gather"}
    assert found["moved"]["all-reduce"] < 1.01 * found["gradients"]
    # With the padding of stacks whose length is no multiple of eight.
    assert found["moved"]["all-gather"] < 2.5 * found["gradients"], found
