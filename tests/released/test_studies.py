"""Studies, calibrations, prepared data and saved scores of the release are used further."""

import json

import pytest

from tests.released import commands
from tests.released.samples import (
    EXPECTED,
    WIDE_TOLERANCE,
    assert_trained_as_released,
    read_table,
    trial_files,
    unpack,
)
from tests.support import algoeff


def assert_studies_ran_as_released(folder, ruleset):
    """Compares the trials' seeds, hyperparameters and first losses.

    Later losses of so narrow an MNIST model differ by a few percent on another CPU.
    """
    studies = folder / "studies"
    expected = [trial for trial in EXPECTED["studies"] if trial.startswith(ruleset)]
    found = [path.parent.relative_to(studies) for path in (studies / ruleset).rglob("summary.json")]
    assert sorted(map(str, found)) == sorted(expected)
    for trial in expected:
        assert_trained_as_released(folder, "studies", trial, evaluations=1)


def test_a_tuned_study_gains_a_study_and_runs_only_that(tmp_path):
    unpack(tmp_path, "code", "studies")
    before = trial_files(tmp_path / "studies" / "external")
    algoeff(*commands.study("external", 2), cwd=tmp_path)
    after = trial_files(tmp_path / "studies" / "external")
    assert {path: after[path] for path in after if "study_0" in path.parts} == before
    assert_studies_ran_as_released(tmp_path, "external")


def test_an_interrupted_study_continues_and_gains_a_study(tmp_path):
    unpack(tmp_path, "studies")
    interrupted = "self/schedule_free/study_0/mnist_mini_pytorch/trial_1"
    trial = tmp_path / "studies" / interrupted
    # These have times in them, which a trial that began again would not repeat.
    rows_before = read_table(trial / "eval_measurements.csv")
    assert json.loads((trial / "summary.json").read_text())["end_reason"] is None
    algoeff(*commands.study("self", 2), cwd=tmp_path)
    assert read_table(trial / "eval_measurements.csv")[: len(rows_before)] == rows_before
    assert_trained_as_released(tmp_path, "studies", interrupted, WIDE_TOLERANCE, evaluations=3)
    assert_studies_ran_as_released(tmp_path, "self")


@pytest.mark.parametrize("ruleset", ["external", "self"])
@pytest.mark.parametrize(("flag", "value"), [("rng_seed", 8765), ("validation_target", 0.4321)])
def test_a_study_refuses_a_changed_seed_or_goal(tmp_path, ruleset, flag, value):
    unpack(tmp_path, "code", "studies")
    before = trial_files(tmp_path / "studies")
    refusal = algoeff(*commands.study(ruleset, 2), f"--{flag}={value}", cwd=tmp_path, status=2)
    assert str(value) in refusal.stderr
    assert trial_files(tmp_path / "studies") == before


def test_a_calibration_runs_no_trial_again_and_finds_the_same_goal(tmp_path):
    unpack(tmp_path, "code", "data", "calibration")
    before = trial_files(tmp_path / "calibration")
    algoeff(*commands.CALIBRATE, "--output=again.json", cwd=tmp_path)
    assert trial_files(tmp_path / "calibration") == before
    released, again = (
        json.loads((tmp_path / name).read_text())["workloads"]
        for name in ("calibration/targets.json", "again.json")
    )
    assert again == released


def test_run_obeys_a_targets_file(tmp_path):
    unpack(tmp_path, "code", "data", "calibration")
    algoeff(*commands.RUN_TO_CALIBRATED_TARGET, cwd=tmp_path)
    assert_trained_as_released(
        tmp_path, "runs", "calibrated/spirals_pytorch/trial_1", WIDE_TOLERANCE
    )


def test_study_and_score_obey_a_targets_file(tmp_path):
    unpack(tmp_path, "code", "data", "calibration")
    goal = json.loads((tmp_path / "calibration/targets.json").read_text())["workloads"]["spirals"]
    targets = "--workload_targets=calibration/targets.json"
    algoeff(
        *("study", "--submissions=schedule_free", "--workloads=examples/spirals", targets),
        *("--data_dir=data", "--framework=pytorch", "--tuning_ruleset=self", "--num_studies=1"),
        *("--score_on=steps", "--nosmoke_test", "--experiment_dir=race"),
        cwd=tmp_path,
    )
    (log,) = (tmp_path / "race" / "schedule_free").rglob("eval_measurements.csv")
    rows = read_table(log)
    steps = [int(row["global_step"]) for row in rows]
    assert steps[1:] == [goal["eval_period_steps"] * n for n in range(1, len(steps))]
    reached = [float(row["validation/accuracy"]) > goal["validation_target"] for row in rows]
    assert reached == [False] * (len(rows) - 1) + [True]

    algoeff(*commands.SCORE, "--submission_directory=race", targets, cwd=tmp_path)
    (row,) = read_table(tmp_path / "scoring_results" / "steps_to_targets.csv")
    assert float(row["spirals"]) == steps[-1]


def test_prepared_data_verifies_and_trains(tmp_path):
    unpack(tmp_path, "data")
    assert "ogbg_custom" in algoeff("data", "verify", "--data_dir=molecules", cwd=tmp_path).stdout
    algoeff(*commands.TRAIN_ON_MOLECULES, cwd=tmp_path)
    assert_trained_as_released(tmp_path, "runs", "molecules/ogbg_custom_pytorch/trial_1")


def test_saved_results_score_to_the_same_leaderboard(tmp_path):
    unpack(tmp_path, "scores")
    algoeff(*commands.SCORE, "--results_txt=scores/saved.json", "--output_dir=again", cwd=tmp_path)
    for table in ("scores.csv", "time_to_targets.csv", "steps_to_targets.csv"):
        assert read_table(tmp_path / "again" / table) == read_table(tmp_path / "scores" / table)
