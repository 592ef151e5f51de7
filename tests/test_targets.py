"""The algorithms reach real targets, by the commands that the README gives."""

import pytest

from tests.harness import FRAMEWORKS, Records, calibrated_baseline, minis_and_frameworks, run
from tests.support import algoeff, external

slow = pytest.mark.slow


@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=slow)])
@pytest.mark.parametrize(
    "algorithm", ["schedule_free", *(pytest.param(a, marks=slow) for a in ("shampoo", "nadamw"))]
)
def test_ogbg_mini(tmp_path, algorithm, framework):
    run(tmp_path, submission_path=algorithm, workload="ogbg_mini", framework=framework)
    assert Records(tmp_path).summary["status"] == "reached"
    assert Records(tmp_path).json("meta_data_0.json")["official"]


@pytest.mark.parametrize(("name", "framework"), minis_and_frameworks())
def test_the_baseline_that_set_a_minis_target_reaches_it(tmp_path, name, framework):
    run(tmp_path, framework=framework, **calibrated_baseline(tmp_path, name))
    assert Records(tmp_path).summary["status"] == "reached"
    assert Records(tmp_path).json("meta_data_0.json")["official"]


@slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_tox21(tmp_path, framework):
    source = external("data/molecules/tox21.csv.gz")
    algoeff(
        "data", "prepare", "--workload=ogbg_custom", f"--source={source}", f"--data_dir={tmp_path}"
    )
    run(
        tmp_path,
        submission_path="schedule_free",
        workload="ogbg_custom",
        framework=framework,
        data_dir=tmp_path,
        validation_target=0.3,
    )
    assert Records(tmp_path).summary["status"] == "reached"


@slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_full_size_ogbg_trains_on_an_official_data_dir(tmp_path, framework):
    folder = external("data/tfds")
    run(tmp_path, workload="ogbg", framework=framework, data_dir=folder, max_global_steps=3)
    records = Records(tmp_path)
    first, last = records.rows()
    assert last["train/loss"] < first["train/loss"] and last["validation/num_examples"] == 60
    subset = last["validation/mean_average_precision_official_subset"]
    assert subset == last["validation/mean_average_precision"]
    facts = records.json("meta_data_0.json")
    assert (facts["batch_size"], facts["benchmark_version"], facts["official"]) == (
        512,
        "v0.6",
        False,
    )
