"""Each reference trajectory, in both frameworks, whichever of them it came from."""

import pytest

from tests.algorithms.driver import FRAMEWORKS, Golden, assert_close

CASES = (
    "nadamw_jax",
    "nadamw_pytorch",
)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("case", CASES)
def test_matches_the_reference_at_every_step(case, framework):
    golden = Golden(case)
    assert_close(golden.start(framework).follow(golden["grads"]), golden["params"], golden.atol)
