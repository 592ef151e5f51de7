"""--compilation_cache, with which the JAX trials of a sweep share their programs."""

import pytest

from algorithmic_efficiency.loading import registry
from tests.harness import Records, run, write_submission
from tests.sweep.support import sweep, table

FLAGS = "--steps=6", "--eval_splits=validation"
ALGORITHMS = [
    pytest.param(name, marks=[] if name == "adamw" else [pytest.mark.slow])
    for name in (*registry.bundled_algorithms(), "optax:lion")
]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_runs_that_differ_in_numbers_share_a_step_and_keep_their_results(tmp_path, algorithm):
    def losses(name, hparams, *flags):
        settings = {"submission_path": algorithm, "framework": "jax", "experiment_name": name}
        run(tmp_path, *FLAGS, f"--hparams={hparams}", *flags, **settings)
        return Records(tmp_path, name=name).column("validation/loss")

    cache = f"--compilation_cache={tmp_path / 'cache'}"
    first = losses("first", "learning_rate=0.001,weight_decay=0.001", cache)
    programs = sorted(tmp_path.glob("cache/*-cache"))
    second = losses("second", "learning_rate=0.0003,weight_decay=0.5", cache)
    assert sorted(tmp_path.glob("cache/*-cache")) == programs
    assert any("step" in file.name for file in programs)
    alone = losses("alone", "learning_rate=0.0003,weight_decay=0.5")
    assert second == pytest.approx(alone, rel=1e-4) and first != pytest.approx(alone, rel=1e-4)


def test_compiling_is_off_the_clock_and_the_rest_is_not(tmp_path):
    step = """
    import jax
    if global_step == 0:
        jax.jit(lambda: jax.jit(lambda: time.sleep(0.6))() or time.sleep(0.6))()
        time.sleep(0.2)
    """
    settings = {"submission_path": write_submission(tmp_path, step), "framework": "jax"}
    run(tmp_path, *FLAGS, f"--compilation_cache={tmp_path / 'cache'}", **settings)
    records = Records(tmp_path)
    on_clock, off_clock = records.summary["submission_s"], records.summary["logging_s"]
    assert off_clock >= 1.2 and 0.2 <= on_clock < off_clock
    assert "--compilation_cache" in records.json("meta_data_0.json")["unofficial_reason"]


@pytest.mark.slow
def test_a_sweep_shares_its_programs(tmp_path):
    settings = {"submissions": "optax:adam", "workloads": "mnist_mini", "framework": None}
    sweep(tmp_path, "--grid=learning_rate=1e-4,1e-3", "--grid=steps=40,60", **settings)
    assert table(tmp_path, "trials.csv")["validation/loss"].nunique() == 4
    assert len([*tmp_path.glob("grid/.study/compiled/jit_step-*-cache")]) == 1
