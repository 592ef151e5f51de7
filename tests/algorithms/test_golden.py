"""Each reference trajectory, in both frameworks, whichever of them it came from."""

import pytest

from tests.algorithms.driver import FRAMEWORKS, Golden, assert_close, stacked

CASES = (
    "muon_jax",
    "nadamw_jax",
    "nadamw_pytorch",
    "schedule_free_v1",
    "schedule_free_v1_large_steps",
    "schedule_free_v2",
    "schedule_free_v2_large_steps",
    "shampoo_point1_adam_graft",
    "shampoo_point2_short_horizon",
    "shampoo_point3_sgd_graft",
    "shampoo_point4_root2_momentum",
)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("case", CASES)
def test_matches_the_reference_at_every_step(case, framework):
    golden = Golden(case)
    if (golden.algorithm, framework) == ("muon", "pytorch"):
        golden.as_pytorch_matrices()
    run = golden.start(framework)
    run.workload.points = []
    assert_close(run.follow(golden["grads"]), golden["params"], golden.atol)
    if golden.algorithm == "schedule_free":
        assert_close(stacked(run.workload.points), golden["grad_point"], golden.atol)
