"""Folders of results as DataFrames."""

import math
import shutil

import pandas as pd
import pytest

from algorithmic_efficiency import api, rules
from algorithmic_efficiency.errors import InputError
from tests.scoring.pools import LOG, goal, our_metadata, rows_hitting, write_trial
from tests.support import ROOT, external, python

FULL_LOG = (
    "global_step,loss,learning_rate,phase,trial,score,total_duration,preemption_count,validation/loss\n"
    "0,2.5,0.01,warm-up,7,,,,\n"
    "1,,,,,1.5,2.5,0,2.25\n"
    "100,inf,0.1,decay,7,,,,\n"
    "100,,,,,9.5,,0,\n"
)


@pytest.fixture
def pool(tmp_path):
    for name, seconds in (("fast", 10), ("slow", None)):
        for study in range(2):
            summary = {
                "format_version": 3,
                "rng_seed": 2**62 + 1,
                "seed": 40 + study,
                "hyperparameters": {"learning_rate": 0.1, "betas": [0.9, 0.99]},
                "status": "reached" if seconds else "missed",
                "time_to_target_s": seconds,
                "steps_to_target": seconds and 200,
                "submission_s": 50,
                "submission_cpu_s": 45.5,
                "init_optimizer_state_s": 0.25,
                "optimizer_state_bytes": 800,
                "peak_memory_bytes": 9000,
                "optimizer_share": 0.125,
            }
            rows, files = rows_hitting("ogbg", seconds), {"hparams": {"learning_rate": 5}}
            trial = write_trial(
                tmp_path / "pool", name, "ogbg", rows, study=study, summary=summary, **files
            )
            (trial / "measurements.csv").write_text(FULL_LOG)
    return tmp_path / "pool"


def test_the_three_tables(pool, caplog):
    results = api.load_results(pool)
    assert results.trials.iloc[1].to_dict() == {
        "submission": "fast",
        "study": 1,
        "workload": "ogbg",
        "framework": "jax",
        "trial": 1,
        "seed": 41,
        "rng_seed": 2**62 + 1,
        "status": "reached",
        "error": None,
        "time_to_target_s": 10,
        "steps_to_target": 200,
        "submission_s": 50,
        "submission_cpu_s": 45.5,
        "init_optimizer_state_s": 0.25,
        "optimizer_state_bytes": 800,
        "peak_memory_bytes": 9000,
        "optimizer_share": 0.125,
        "folder": str(pool / "fast/study_1/ogbg_jax/trial_1"),
        "learning_rate": 0.1,
        "betas": [0.9, 0.99],
        "accumulated_submission_time": 10,
        "global_step": 200,
        "preemption_count": 0,
        "score": 10,
        "validation/mean_average_precision": goal("ogbg").validation_target * 1.01,
        "validation/num_examples": 10,
    }
    assert list(results.trials.time_to_target_s.isna()) == [False, False, True, True]
    assert list(results.evaluations.global_step) == [1, 101, 200] * 4
    assert list(results.evaluations.seed) == [40, 40, 40, 41, 41, 41] * 2
    assert len(results.steps) == 8
    assert results.steps.loc[:1, "hyperparameters/learning_rate":].to_dict("list") == {
        "hyperparameters/learning_rate": [0.1, 0.1],
        "betas": [[0.9, 0.99]] * 2,
        "global_step": [0, 100],
        "loss": [2.5, math.inf],
        "learning_rate": [0.01, 0.1],
        "phase": ["warm-up", "decay"],
        "logged/trial": [7, 7],
    }
    assert "2 reached, 2 missed" in repr(results)
    assert not caplog.records


@pytest.mark.parametrize(
    "inside, studies",
    [
        ("fast", [0, 1]),
        ("fast/study_1", [1]),
        ("fast/study_1/ogbg_jax", [1]),
        ("fast/study_1/ogbg_jax/trial_1", [1]),
        (f"fast/study_1/ogbg_jax/trial_1/{LOG}", [1]),
    ],
)
def test_a_folder_at_any_level(pool, inside, studies):
    trials = api.load_results(pool / inside).trials
    assert (set(trials.submission), list(trials.study)) == ({"fast"}, studies)


def test_only_some_trials(pool):
    results = api.Results.of_trials(pool, [pool / "slow/study_1/ogbg_jax/trial_1"])
    assert (results.directory, list(results.trials.submission)) == (pool, ["slow"])
    assert api.Results.of_trials(pool, []).trials.empty


def test_what_the_scorer_skips_or_refuses(tmp_path):
    failed = write_trial(tmp_path, "a", "ogbg", [], summary={"status": "failed", "error": "boom"})
    (failed / LOG).unlink()
    write_trial(tmp_path, "a", "ogbg", rows_hitting("ogbg", 5), framework="pytorch")
    write_trial(tmp_path, "b", "chess", [(1, 1, 1500)], metric="elo")
    write_trial(tmp_path, "tuesday/a", "ogbg", rows_hitting("ogbg", 7))
    (tmp_path / "tuesday/loop").symlink_to(tmp_path)
    trials = api.load_results(tmp_path).trials
    assert list(trials.submission) == ["a", "a", "b", "tuesday/a"]
    assert list(trials.status.fillna("?")) == ["failed", "reached", "?", "reached"]
    assert list(trials.score.fillna(-1)) == [-1, 5, 1, 7]
    assert (trials.error[0], trials["validation/elo"][2]) == ("boom", 1500)
    alone = api.load_results(failed)
    assert (len(alone.trials), len(alone.evaluations), len(alone.steps)) == (1, 0, 0)


def test_a_hyperparameter_never_replaces_a_column(tmp_path):
    settings = {"seed": "a", "score": "b", "status": "c", "hyperparameters/seed": "d"}
    meta = our_metadata("ogbg", trial_seed=3)
    write_trial(tmp_path, "a", "ogbg", rows_hitting("ogbg", 5), hparams=settings, meta_data_0=meta)
    row = api.load_results(tmp_path).trials.iloc[0]
    assert list(row[["seed", "score", "status"]]) == [3, 5, "reached"]
    assert list(row.filter(like="hyperparameters/")) == ["a", "b", "c", "d"]


@pytest.mark.parametrize("version, status", [(None, "?"), ("v0.5", "reached"), ("2026", "missed")])
def test_an_official_trial_has_a_status_only_where_its_version_decides_it(
    tmp_path, version, status
):
    budget = version and rules.version(version).goals["ogbg"].budget_s
    files = {"hparams": {"beta": 1}, "meta_data_0": {"workload.max_allowed_runtime_sec": budget}}
    write_trial(tmp_path, "a", "ogbg", rows_hitting("ogbg", 12_000), **files)
    assert list(api.load_results(tmp_path).trials.status.fillna("?")) == [status]


def test_logs_that_a_spreadsheet_saved(pool):
    before = api.load_results(pool)
    tables = before.trials, before.evaluations, before.steps
    for log in pool.rglob("*.csv"):
        log.write_text(log.read_text().replace(",", ";").replace(".", ","), encoding="utf-16")
    after = api.load_results(pool)
    for old, new in zip(tables, (after.trials, after.evaluations, after.steps), strict=True):
        pd.testing.assert_frame_equal(old, new, check_exact=True)


def test_irregular_files_are_named_and_misreadable_ones_refused(pool, caplog):
    trial = pool / "fast/study_0/ogbg_jax/trial_1"
    shutil.copytree(trial, trial.with_name("trial_1_old"))
    with (trial / LOG).open("a") as log:
        log.write("60,300,0,6")
    assert len(api.load_results(pool).evaluations) == 12
    assert f"{trial}: line 5 is cut off" in caplog.text
    assert "trial_1_old is not named" in caplog.text
    (trial / LOG).write_text("score,validation/mean_average_precision\n1,12%\n")
    with pytest.raises(InputError, match="'12%' is not a plain number"):
        api.load_results(pool)


def test_a_doubtful_cell_that_the_scorer_never_reads_is_only_a_warning(pool, caplog):
    log = pool / "fast/study_0/ogbg_jax/trial_1" / LOG
    log.write_text("score,validation/loss,validation/mean_average_precision\n1,12%,0.25\n")
    row = api.load_results(log).evaluations.iloc[0]
    assert math.isnan(row["validation/loss"])
    assert row["validation/mean_average_precision"] == 0.25
    assert "'12%' on line 2 was read as nan" in caplog.text


def test_results_never_mix_two_states_of_the_folder(pool):
    grown, rewritten = api.load_results(pool), api.load_results(pool)
    trial = pool / "fast/study_0/ogbg_jax/trial_1"
    (trial / "measurements.csv").write_text(FULL_LOG + "200,1.5,0.1,decay,7,,,,\n")
    assert len(grown.steps) == 8
    (trial / "measurements.csv").write_text(FULL_LOG.replace("2.5", "3.5"))
    with pytest.raises(InputError, match="Call load_results again"):
        _ = rewritten.steps
    shutil.rmtree(pool)
    assert (len(rewritten.trials), len(rewritten.evaluations)) == (4, 12)


@pytest.mark.parametrize("name, said", [("", "holds no trial"), ("absent", "is not a folder")])
def test_a_folder_without_results(tmp_path, name, said):
    with pytest.raises(InputError, match=said):
        api.load_results(tmp_path / name)


def test_a_trial_of_the_first_release():
    results = api.load_results(ROOT / "tests/samples/trial_v1/mnist_mini_jax")
    columns = ["seed", "rng_seed", "status", "validation/accuracy"]
    assert list(results.trials.iloc[0][columns]) == [336614359, 0, "unfinished", 0.11]
    assert results.steps.empty


def test_a_whole_official_trial():
    results = api.load_results(external("scoring/example_trial"))
    row = results.trials.iloc[0]
    assert (row.status, row.rng_seed, row.seed) == ("reached", 4294683350, pd.NA)
    assert row.time_to_target_s == pytest.approx(36024.03, abs=0.005)
    assert list(results.steps.loss[:2]) == [32.945007, 9.443339]
    assert results.steps.loss.notna().all()


def test_the_api_imports_no_heavy_library_until_it_is_used():
    code = "import sys, algorithmic_efficiency.api; print(*sys.modules)"
    loaded = set(python("-c", code, fresh=True).stdout.split())
    assert not loaded & {"pandas", "matplotlib", "torch", "jax"}
