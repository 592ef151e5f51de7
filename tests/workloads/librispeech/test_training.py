"""The speech models on several devices, under the bundled algorithms, and at full size."""

import math
from pathlib import Path

import numpy as np
import pytest

from algorithmic_efficiency.backends.evaluation import Evaluator
from algorithmic_efficiency.loading import finding, registry, submission
from tests.harness import FRAMEWORKS, Ranks, key, make_workload
from tests.support import python
from tests.workloads.librispeech import case

BASES = ["librispeech_conformer", "librispeech_deepspeech"]
DEVICES = Path(__file__).with_name("devices.py")


@pytest.mark.parametrize("name", [pytest.param(BASES[0], marks=pytest.mark.slow), BASES[1]])
def test_batch_norm_is_over_all_ranks(name):
    with Ranks([[DEVICES, name, "--framework=pytorch"]] * 2) as ranks:
        assert ranks.wait() == [0, 0], "\n".join(ranks.outputs)


@pytest.mark.slow
def test_batch_norm_is_over_all_devices_under_jit_and_pmap():
    python(DEVICES, BASES[1], "--framework=jax", timeout=600, fresh=True)


class Run:
    """A bundled algorithm's steps on one batch."""

    def __init__(self, workload, algorithm, framework, rows):
        self.workload, self.steps = workload, 0
        self._functions = submission.load(finding.find_file(algorithm, framework))
        self.params, self.state = workload.init_model_fn(key(workload))
        self._batch = workload.place(workload.pipeline.assemble("train", np.arange(rows), rows))
        self._optimizer = self._functions.init_optimizer_state(
            workload, self.params, self.state, None, key(workload)
        )

    def step(self):
        workload = self.workload
        self._optimizer, self.params, self.state = self._functions.update_params(
            workload=workload,
            current_param_container=self.params,
            current_params_types=workload.model_params_types,
            model_state=self.state,
            hyperparameters=None,
            batch=self._batch,
            loss_type=workload.loss_type,
            optimizer_state=self._optimizer,
            eval_results=[],
            global_step=self.steps,
            rng=key(workload, self.steps),
        )
        self.steps += 1

    def loss(self):
        outputs = self.workload.eval_outputs(self.params, self.state, self._batch)
        return self.workload.backend.to_host(outputs["loss"]).sum()

    def running_means(self):
        if self.state is None:
            means = [v for k, v in self.params.named_buffers() if k.endswith("running_mean")]
        else:
            from flax import traverse_util

            means = [v for k, v in traverse_util.flatten_dict(self.state).items() if "mean" in k]
        return np.concatenate(self.workload.backend.to_host(means))


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("algorithm", registry.algorithms())
def test_every_bundled_algorithm_lowers_the_loss_and_moves_the_statistics(algorithm, base):
    workload = make_workload(f"{base}_mini", "pytorch")
    workload.step_hint = 100
    run = Run(workload, algorithm, "pytorch", rows=2)
    before = run.loss()
    for _ in range(6):
        run.step()
    assert run.loss() < before
    assert run.running_means().all()


@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=pytest.mark.slow)])
def test_schedule_free_gathers_statistics_on_every_third_step(framework):
    run = Run(make_workload(f"{BASES[1]}_mini", framework), "schedule_free", framework, rows=2)
    moved = []
    for _ in range(4):
        before = run.running_means()
        run.step()
        moved.append((run.running_means() != before).any())
    assert moved == [True, False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("base", BASES)
def test_the_full_size_model_takes_a_step_and_is_evaluated(base, framework):
    audio = np.random.RandomState(0).randint(-3000, 3000, (1, 320_000))
    workload = make_workload(base, framework, case.stand_in(audio, [250_000]))
    run = Run(workload, "schedule_free" if framework == "pytorch" else "nadamw", framework, rows=1)
    run.step()
    results = Evaluator(workload, batch_size=1, splits=["test"])(run.params, run.state)
    assert workload.backend.all_finite(run.params) and run.running_means().all()
    assert 0 < results["test/ctc_loss"] < 500 * 2 * math.log(1024) / 4
    assert results["test/wer"] > 0
