"""A step of every full-size workload, on the first of 1 and of 8 simulated devices."""

import numpy as np
import pytest

from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.data.streams import InputQueue, Sharding
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.memory import generated
from tests.harness import make_pipeline
from tests.planning.support import GIB, NINE, estimate
from tests.support import python

pytestmark = pytest.mark.slow

_TRACE = """
import sys
from algorithmic_efficiency.compat import current
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.loading import finding
from algorithmic_efficiency.memory.dry_run import DryRun, context_for
from algorithmic_efficiency.memory.jax_device import JaxDevice

workload, devices = sys.argv[1], int(sys.argv[2])
names = {"submission_path": "nadamw", "experiment_dir": "-", "experiment_name": "-"}
config = RunConfig(workload=workload, framework="jax", **names)
device, source = JaxDevice("cuda", devices), finding.find_source("nadamw", "jax")
# In the last of these, programs are traced and not compiled.
with current.run_of("jax", device.backend), device.importing(), device.making_model():
    run = DryRun(context_for(config, source, device.backend, 8 // devices), None, decodes=False)
    run.make_model()
    weights = device.live_bytes()
    run.make_optimizer()
    run.step()
    print(device.live_bytes() / weights)
"""


@pytest.mark.parametrize("workload", NINE)
@pytest.mark.parametrize("devices", [1, 8])
@pytest.mark.parametrize(
    "framework", [pytest.param("pytorch", marks=pytest.mark.end_to_end), "jax"]
)
def test_nadamw_fits_a_card_of_24_gb(framework, devices, workload, request):
    if (framework, devices, workload) == ("jax", 1, "imagenet_resnet"):
        reason = "its blocks are recomputed on the whole batch, whatever the micro-batches"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    found = estimate("nadamw", workload, framework, devices=devices, gib=22, micro_batches="auto")
    assert found["state_bytes"] < found["training_bytes"] < 22 * GIB
    assert found["state_bytes"] < found["evaluation_bytes"] < 22 * GIB
    if (framework, devices) == ("pytorch", 8):
        assert found["micro_batches"] == 1


@pytest.mark.end_to_end
@pytest.mark.parametrize("workload", NINE)
@pytest.mark.parametrize("devices", [1, 8])
def test_a_jax_step_traces_and_keeps_two_moments(devices, workload):
    copies = float(python("-c", _TRACE, workload, str(devices), framework="jax").stdout)
    assert copies == pytest.approx(3, rel=0.01)


@pytest.mark.end_to_end
@pytest.mark.parametrize("workload", [*NINE, "mnist"])
def test_generated_batches_are_like_those_of_prepared_data(workload):
    def batch(pipeline):
        queue = InputQueue(pipeline, seed=0, batch_size=2, sharding=Sharding(), place=lambda b: b)
        return nesting.leaves(next(queue))

    own = batch(make_pipeline(workload, generated.DATASETS[registry.workload(workload).dataset]()))
    prepared = batch(make_pipeline(f"{workload}_mini"))
    assert [(a.dtype, a.ndim) for a in own] == [(a.dtype, a.ndim) for a in prepared]
    assert all(np.isfinite(array).all() for array in own)
