"""A mistake exits with 2 before training, names its remedy, and touches no earlier result."""

import shutil

import pytest

from tests.harness import Records, run, snapshot, write_submission
from tests.support import algoeff


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    run(folder, tuning_ruleset="external", num_tuning_trials=2, max_global_steps=2)
    return folder


@pytest.fixture
def earlier(finished, tmp_path):
    """A folder with the results of two trials, which the test must leave as they are."""
    shutil.copytree(finished / "test", tmp_path / "test")
    before = snapshot(tmp_path / "test")
    yield tmp_path
    assert snapshot(tmp_path / "test") == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workload": "ogbg_mni"}, "Did you mean 'ogbg_mini'? Choose from: "),
        ({"workload": "ogbg", "benchmark_version": "mini"}, "one of: v0.5, v0.6, 2026"),
        ({"workload": "ogbg", "data_dir": "/none"}, "algoeff data prepare --workload=ogbg"),
        ({"framework": "torch"}, "Did you mean 'pytorch'?"),
        ({"framework": None}, "Missing --framework"),
        ({"max_steps": 3}, "Unknown command line flag 'max_steps'"),
        ({"max_global_steps": 0}, "--max_global_steps is 0. Give at least 1"),
        ({"num_tuning_trials": 10**9}, "10000"),
        ({"submission_path": "shampo"}, "Did you mean 'shampoo'?"),
        ({"submission_path": "README.md"}, "not a Python file"),
        ({"submission_path": "docs"}, "has no pytorch_submission.py"),
        ({"submission_path": "submissions/nadamw/jax_submission.py"}, "--framework=jax"),
        ({"tuning_search_space": "space.json"}, "allows no search space"),
        ({"tuning_ruleset": "external", "tuning_search_space": "none.json"}, "No such file"),
        ({"tuning_ruleset": "external", "tuning_search_space": "README.md"}, "not valid JSON"),
        ({"tuning_ruleset": "external", "hparam_start_index": 1}, "none of the 1 trials"),
        ({"eval_splits": "valid"}, "train, validation, test"),
        ({"eval_splits": "test"}, "leaves out validation"),
        ({"validation_target": "nan"}, "Give a number"),
        ({"workload_options": "depth=3"}, "Choose from: width, step_hint"),
        ({"workload_options": "width=0"}, "whole number above 0"),
        ({"device": "mps", "framework": "jax"}, "--device=mps is not available"),
        ({"experiment_dir": "README.md"}, "Choose another --experiment_dir"),
    ],
    ids=str,
)
def test_a_wrong_flag(earlier, settings, message):
    assert message in run(earlier, "--overwrite", status=2, **settings).stderr


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("del data_selection", "def data_selection(workload, input_queue, "),
        ("def update_params(workload, params): pass", "def update_params(workload, current_"),
        ("def get_eval_batch_size(name): return 2.5", "returned 2.5"),
    ],
)
def test_a_wrong_submission(earlier, extra, message):
    path = write_submission(earlier, extra=extra)
    assert message in run(earlier, "--overwrite", submission_path=path, status=2).stderr


def test_a_point_that_the_algorithm_rejects(earlier):
    space = earlier / "space.json"
    space.write_text('[{"learning_rte": 0.1}]')
    settings = {"tuning_ruleset": "external", "tuning_search_space": space}
    assert "learning_rate" in run(earlier, "--overwrite", status=2, **settings).stderr


@pytest.mark.parametrize("flag", ["batch_size", "eval_batch_size"])
def test_an_indivisible_batch_size(earlier, flag):
    env = {"JAX_NUM_CPU_DEVICES": "2"}
    done = run(earlier, f"--{flag}=33", framework="jax", env=env, status=2)
    assert "33 is not divisible by the 2 devices" in done.stderr
    assert f"--{flag}=34" in done.stderr


def test_an_existing_experiment(earlier):
    done = run(earlier, status=2)
    assert "--resume_last_run" in done.stderr and "--overwrite" in done.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"submission_path": "shampoo"}, "source hash was "),
        ({"batch_size": 8}, "the batch size was 64, and is now 8"),
        ({"rng_seed": 5}, "--rng_seed was 0, and is now 5"),
    ],
    ids=str,
)
def test_resuming_as_something_else(earlier, settings, message):
    done = run(earlier, "--resume_last_run", tuning_ruleset="external", status=2, **settings)
    assert message in done.stderr


def test_a_missing_extra_is_one_line(earlier):
    hidden = "import sys; sys.modules['torch'] = None"
    (line,) = run(earlier, "--overwrite", before=hidden, status=2).stderr.splitlines()
    assert "pip install" in line and "[pytorch]" in line


def test_an_unknown_command():
    assert "Did you mean 'data prepare'?" in algoeff("data", "prepar", status=2).stderr


def test_launches_of_other_trials_share_a_folder_and_overwrite_only_their_own(finished, tmp_path):
    shutil.copytree(finished / "test", tmp_path / "test")
    first = snapshot(Records(tmp_path).folder)
    settings = {"tuning_ruleset": "external", "num_tuning_trials": 3, "max_global_steps": 3}
    run(tmp_path, hparam_start_index=2, rng_seed=None, **settings)
    assert Records(tmp_path, 3).summary["rng_seed"] == 0
    run(tmp_path, "--overwrite", hparam_start_index=1, hparam_end_index=2, **settings)
    assert Records(tmp_path, 2).column("global_step") == [1, 3]
    assert snapshot(Records(tmp_path).folder) == first
    run(tmp_path, "--overwrite", max_global_steps=1)
    assert [path.name for path in (tmp_path / "test").glob("*/trial_*")] == ["trial_1"]
