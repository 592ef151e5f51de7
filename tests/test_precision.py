"""--precision: bfloat16 against float32 on the minis, and what is official."""

import numpy as np
import pytest

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.training import resolved_rules
from tests.harness import (
    FRAMEWORKS,
    MINIS,
    Records,
    calibrated_baseline,
    make_workload,
    minis_and_frameworks,
    run,
)
from tests.micro_batches.test_same_function import probe


def is_quick(name, framework):
    return (name, framework) in {("librispeech_conformer_mini", "pytorch"), ("mnist_mini", "jax")}


@pytest.mark.parametrize(("name", "framework"), minis_and_frameworks(is_quick))
def test_bfloat16_gives_nearly_the_gradient_of_float32(name, framework, tmp_path):
    results = []
    for precision in ("float32", "bfloat16"):
        (tmp_path / precision).mkdir()
        results.append(probe(tmp_path / precision, name, framework, f"--precision={precision}"))
    # MNIST's inputs reach 830, so rounding them moves a sigmoid's argument by about 1.
    for part, tolerance in (("loss", 0.01), ("gradient", 0.4 if name == "mnist_mini" else 0.15)):
        full, half = (result[f"bundled/{part}"] for result in results)
        error = np.linalg.norm(half - full) / np.linalg.norm(full)
        assert error < tolerance
    assert error > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", MINIS)
def test_each_mini_reaches_its_target_in_bfloat16(name, framework, tmp_path):
    run(tmp_path, framework=framework, precision="bfloat16", **calibrated_baseline(tmp_path, name))
    assert Records(tmp_path).summary["status"] == "reached"


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_losses_and_counts_are_float32_whatever_the_logits(framework):
    workload = make_workload("mnist_mini", framework)
    batch = workload.backend.place({"x": np.ones((1001, 10), np.float32), "y": np.zeros(1001, int)})
    logits = batch["x"].bfloat16() if framework == "pytorch" else batch["x"].astype("bfloat16")
    losses = workload.loss_fn(batch["y"], logits)
    assert int(losses["n_valid_examples"]) == 1001
    assert {str(value.dtype).rpartition(".")[2] for value in losses.values()} == {"float32"}


@pytest.mark.parametrize(
    ("version", "framework", "official"),
    [("v0.6", "pytorch", None), ("v0.6", "jax", "tf32"), ("2026", "pytorch", "tf32")],
)
def test_only_the_precision_of_the_version_is_official(version, framework, official):
    names = dict.fromkeys(("submission_path", "experiment_dir", "experiment_name"), "-")
    for precision in (None, "float32", "tf32", "bfloat16"):
        options = {"benchmark_version": version, "framework": framework, "precision": precision}
        rules = resolved_rules.resolve(RunConfig(workload="ogbg", **options, **names))
        is_official = precision in (None, official)
        assert rules.unofficial_reasons == (() if is_official else (f"--precision={precision}",))


def test_a_trial_keeps_its_precision(tmp_path):
    run(tmp_path, precision="bfloat16", max_global_steps=1)
    assert Records(tmp_path).json("meta_data_0.json")["precision"] == "bfloat16"
    refused = run(tmp_path, "--resume_last_run", status=2)
    assert "--precision was bfloat16, and is now None" in refused.stderr
