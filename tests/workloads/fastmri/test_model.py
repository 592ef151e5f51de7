"""What the reference outputs do not show of the U-Net and of SSIM."""

import numpy as np
import pytest

from algorithmic_efficiency.data.prefetch import Workers
from algorithmic_efficiency.metrics.images import Reconstruction
from tests.data import sources
from tests.harness import FRAMEWORKS, key, make_workload
from tests.workloads.fastmri import files
from tests.workloads.fastmri.case import Case
from tests.workloads.full_size import step_and_evaluate
from tests.workloads.reference import TRAIN


def test_a_volume_without_a_maximum_has_the_range_1_and_nan_stays_nan():
    targets = np.random.RandomState(0).rand(1, 9, 9).repeat(4, axis=0)
    outputs = targets * np.reshape([0.5, 0.5, 0.5, np.nan], (4, 1, 1))
    scales = {"mean": np.zeros(4), "std": np.ones(4), "volume_max": np.array([0, 1, 5, 1])}
    found = Reconstruction(Workers(2).each).collect(outputs, {"targets": targets, **scales}, 4)
    assert found["ssim"][0] == found["ssim"][1] < found["ssim"][2]
    assert np.isnan(found["ssim"][3])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_dropout_removes_whole_channels(framework):
    """With every other channel cut off from the output, a dropped one leaves a blank image."""
    workload = make_workload("fastmri_mini", framework, levels=1, channels=2)
    params, _ = workload.init_model_fn(key(workload))
    batch = workload.place(workload.pipeline.assemble("train", np.arange(32), 32))

    def forward(params):
        return workload.model_fn(params, batch, None, TRAIN, key(workload), False, 0.5)[0]

    if framework == "jax":
        import jax

        params["Conv_0"]["kernel"] = params["Conv_0"]["kernel"].at[:, :, 1:].set(0)
        forward = jax.jit(forward)
    else:
        params.up_conv[-1][1].weight.data[:, 1:] = 0
    blank = (workload.backend.to_host(forward(params)) == 0).mean(axis=(1, 2))
    assert set(blank) == {0, 1}


@pytest.mark.slow
def test_the_frameworks_agree_on_odd_sizes():
    inputs = np.random.RandomState(0).standard_normal((1, 67, 50)).astype(np.float32)
    outputs = []
    for framework in FRAMEWORKS:
        case = Case("fastmri", framework)
        backend = case.workload.backend
        batch = backend.place({"inputs": inputs})
        outputs.append(backend.to_host(case.workload.eval_outputs(case.params, None, batch)))
    assert outputs[0].shape == inputs.shape
    np.testing.assert_allclose(*outputs, **case.facts["tolerance"])


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_full_size_takes_a_step_and_is_evaluated(tmp_path, framework):
    sources.prepare("fastmri", files.write_sets(tmp_path), tmp_path)
    row = step_and_evaluate(tmp_path, "fastmri", framework, 1, parameters=7_756_097)
    assert -1 < row["validation/ssim"] < 1
