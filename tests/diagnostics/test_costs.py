"""Every summary has the optimizer state's bytes, the peak memory and the optimizer's share."""

import json
import sys
import types

import numpy as np
import pytest

from algorithmic_efficiency import api
from algorithmic_efficiency.results import summary
from algorithmic_efficiency.training import costs
from tests.diagnostics import support
from tests.harness import Records, make_backend, run, write_submission
from tests.support import ROOT

slow = pytest.mark.slow
COSTS = ["optimizer_state_bytes", "peak_memory_bytes", "optimizer_share"]
MNIST_BYTES = 4 * (784 * 128 + 128 + 128 * 10 + 10)
MIB = 2**20


@pytest.mark.parametrize(
    ("name", "copies"),
    [
        ("nadamw_pytorch", 2),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("sgd_pytorch", 0),
                ("lion_jax", 1),
                ("swapping_jax", 1),
                ("nadamw_jax", 2),
            ]
        ),
    ],
)
def test_the_state_is_so_many_copies_of_the_weights(tmp_path, name, copies):
    framework, path = name.rpartition("_")[2], support.submission(tmp_path, name)
    run(tmp_path, framework=framework, submission_path=path, max_global_steps=3)
    (trial,) = api.load_results(tmp_path / "test").trials.to_dict("records")
    # Besides a few counters.
    assert 0 <= trial["optimizer_state_bytes"] - copies * MNIST_BYTES <= 32
    assert trial["peak_memory_bytes"] > 50 * MIB
    share = trial["optimizer_share"]
    assert 0 < share < 1 if framework == "pytorch" else np.isnan(share)


def test_shared_memory_counts_once_and_the_models_not_at_all():
    import torch

    model, flat, host = torch.nn.Linear(100, 100), torch.zeros(1000), np.zeros(10)
    model.weight.grad = torch.ones(100, 100)
    state = {
        "views": [flat[:10], flat[10:], host[:5], host[5:]],
        "model": [model, model.weight.detach(), model.weight.grad, model.bias[:3]],
        "sparse": torch.eye(3).to_sparse(),
        "nested": types.SimpleNamespace(half=torch.zeros(7, dtype=torch.bfloat16)),
    }
    state["cycle"] = state
    size = costs.state_bytes(state, make_backend("pytorch"), model=model, ignored=[])
    assert size == 4000 + 80 + (2 * 3 * 8 + 3 * 4) + 14


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can reset the peak.")
def test_each_trial_has_its_own_peak_which_outlasts_a_resume(tmp_path):
    step = "if global_step == 1: b'x' * (hyperparameters.mib << 20)"
    (tmp_path / "space.json").write_text('[{"mib": 200}, {"mib": 0}]')
    settings = {"tuning_ruleset": "external", "tuning_search_space": tmp_path / "space.json"}
    settings |= {"submission_path": write_submission(tmp_path, step), "num_tuning_trials": 2}
    for steps in (2, 4):
        run(tmp_path, "--resume_last_run", "--skip_evals", max_global_steps=steps, **settings)
        first, second = (Records(tmp_path, k).summary for k in (1, 2))
        assert 170 < (first["peak_memory_bytes"] - second["peak_memory_bytes"]) / MIB < 210
        assert (first["optimizer_state_bytes"], first["optimizer_share"]) == (0, None)


def test_a_peak_that_an_earlier_one_hides_is_unknown():
    backend = types.SimpleNamespace(reset_peak_memory=lambda: False, peak_memory_bytes=lambda: 5)
    meter = costs.PeakMemory(backend)
    assert meter.read() is None
    backend.peak_memory_bytes = lambda: 6
    assert meter.read() == 6


# The clock jumps by 1000 s in each forward pass and each update, and by far more in the first.
SKIPPING_CLOCK = """
import time, torch
clock, skipped = time.perf_counter, [0]
time.perf_counter = lambda: clock() + skipped[0]

def skipping(function, first):
    seconds = iter([first])
    def wrapper(*arguments, **keywords):
        skipped[0] += next(seconds, 1000)
        return function(*arguments, **keywords)
    return wrapper

torch.nn.Sigmoid.forward = skipping(torch.nn.Sigmoid.forward, 1e6)
torch._foreach_sqrt = skipping(torch._foreach_sqrt, 1e5)
sgd = __import__("sys").modules["torch.optim.sgd"]
sgd.sgd = skipping(sgd.sgd, 1e5)
"""


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("sam_pytorch", 1 / 3),
        pytest.param("schedule_free_pytorch", 1 / 2, marks=slow),
        pytest.param("official_pytorch", 1 / 2, marks=slow),
        pytest.param("groups_pytorch", 2 / 3, marks=slow),
    ],
)
def test_the_share_leaves_out_the_closure_and_each_launchs_first_step(tmp_path, name, share):
    settings = {"submission_path": support.submission(tmp_path, name), "before": SKIPPING_CLOCK}
    if name == "groups_pytorch":
        settings["workload"] = support.make_workload(tmp_path)
        settings["before"] = SKIPPING_CLOCK.replace("Sigmoid", "BatchNorm1d")
    for steps in (4, 8):
        flags = "--resume_last_run", "--skip_evals", "--diagnostics_every=2"
        run(tmp_path, *flags, max_global_steps=steps, **settings)
        assert Records(tmp_path).summary["optimizer_share"] == pytest.approx(share, abs=1e-3)


def test_on_a_gpu_the_stopwatch_waits_only_when_it_is_read(monkeypatch):
    import torch

    from algorithmic_efficiency.backends.pytorch.stopwatch import CudaStopwatch

    gpu = types.SimpleNamespace(queued_ms=0, finished_ms=0, waits=0)

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.ms = gpu.queued_ms

        def query(self):
            return self.ms <= gpu.finished_ms

        def synchronize(self):
            gpu.finished_ms, gpu.waits = max(gpu.finished_ms, self.ms), gpu.waits + 1

        def elapsed_time(self, end):
            assert self.query() and end.query()
            return end.ms - self.ms

    monkeypatch.setattr(torch.cuda, "Event", Event)
    stopwatch = CudaStopwatch()
    for _ in range(10):
        gpu.queued_ms += 30
        stopwatch.start()
        gpu.queued_ms += 10
        gpu.finished_ms += 20
        stopwatch.stop()
    assert gpu.waits == 0
    assert stopwatch.take_seconds() == pytest.approx(0.1) and gpu.waits == 5


@pytest.mark.parametrize("version", [2, 3])
def test_the_summaries_of_each_version_are_read(version):
    folder = ROOT / "tests" / "samples" / f"summary_v{version}"
    stored, read = json.loads((folder / "summary.json").read_text()), summary.read(folder)
    assert (stored["format_version"], read.global_step) == (version, 4)
    assert [getattr(read, name) for name in COSTS] == [stored.get(name) for name in COSTS]
    assert (read.peak_memory_bytes is None) == (version == 2)
