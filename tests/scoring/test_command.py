"""Folders as they are really found, the flags, and the files that come out."""

import json
import math
import pickle
import shutil
from pathlib import Path

import pytest

from tests.scoring.pools import (
    LOG,
    goal,
    our_metadata,
    read_csv,
    rows_hitting,
    score,
    write_times,
    write_trial,
)
from tests.support import ROOT, algoeff, python

OGBG = "--workloads=ogbg"
SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def competitors(pool):
    """A pool that passes --strict on ogbg."""
    times = {"fast": {"ogbg": [10, 11, 12]}, "slow": {"ogbg": [20, 22, 24]}}
    write_times(pool, times, meta_data_0=our_metadata("ogbg"))
    return pool


@pytest.mark.parametrize(
    "command",
    [["-m", "scoring.score_submissions"], [ROOT / "scoring" / "score_submissions.py"]],
)
def test_the_official_entry_points_load_no_framework(competitors, out, command):
    flags = [f"--submission_directory={competitors}", f"--output_dir={out}", OGBG]
    done = python("-X", "importtime", *command, *flags, env={"PYTHONPATH": ""})
    assert "fast wins" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "jax", "tensorflow", "pandas", "matplotlib"}
    assert sorted(path.name for path in out.iterdir()) == ["fast_summary.csv", "slow_summary.csv"]


def test_the_summary_has_the_official_columns(pool, out):
    write_trial(pool, "a", "ogbg", [(4, 1, "nan"), (8, 3, 0.29), (17, 6, 0.3), (27, 8, 0.3)])
    score(pool, out, "--benchmark_version=v0.5")
    assert (out / "a_summary.csv").read_text().splitlines() == [
        ",workload,trial,val target metric name,val target metric value,val target reached,"
        "best metric value on val,time to best eval on val (s),time to target on val (s),"
        "step_time (s),step_hint,study,steps to target on val",
        "0,ogbg_jax,trial_1,validation/mean_average_precision,0.28098,True,"
        "0.3,17.0,8.0,3.5,80000,study_0,3.0",
    ]


def test_one_study_gives_a_short_answer_without_intervals(pool, out):
    times = {"a": {"ogbg_mini": 20}, "b": {"ogbg_mini": 10}}
    write_times(pool, times, meta_data_0=our_metadata("ogbg_mini"))
    done = score(pool, out, "--workloads=ogbg_mini", report=True)
    assert done.stderr == ""
    assert "b wins on seconds to target.\n" in done.stdout
    assert "No intervals: one study" in done.stdout
    assert done.stdout.splitlines()[-1] == f"Report: {out / 'report.html'}"
    assert "Too few studies" in score(pool, out, "--strict", status=2).stderr


@pytest.mark.parametrize(
    "inside, seconds",
    [
        ("fast", 11),
        ("fast/study_2", 12),
        ("fast/study_2/ogbg_jax", 12),
        ("fast/study_2/ogbg_jax/trial_1", 12),
        (f"fast/study_2/ogbg_jax/trial_1/{LOG}", 12),
    ],
)
def test_a_folder_inside_a_pool_gets_its_times(competitors, out, inside, seconds):
    done = score(competitors / inside, out)
    assert done.seconds == {("fast", "ogbg"): seconds}
    assert f"{seconds}.0 s, 200 steps" in done.stdout
    assert "needs a competitor" in done.stdout
    assert not (out / "scores.csv").exists()


def test_a_trial_copied_elsewhere_is_known_by_its_flags(competitors, out, tmp_path):
    copy = shutil.copytree(competitors / "fast/study_0/ogbg_jax/trial_1", tmp_path / "best run")
    assert "which workload" in score(copy, out, status=2).stderr
    (copy / "flags_0.json").write_text('{"workload": "ogbg"}')
    assert score(copy, out).seconds == {("best run", "ogbg"): 10}


def test_experiments_without_a_study_level(pool, out):
    # The names end as workload folders do.
    for name, seconds in (("adamw_jax", 10), ("adamw_pytorch", 20)):
        trial = write_trial(pool, name, "ogbg", rows_hitting("ogbg", seconds))
        trial.parent.rename(pool / name / "ogbg_jax")
        (pool / name / "study_0").rmdir()
    flags = (OGBG, "--benchmark_version=v0.6")
    assert list(score(pool, out, *flags).seconds.values()) == [10, 20]
    assert score(pool / "adamw_jax", out, *flags).seconds == {("adamw_jax", "ogbg"): 10}


def test_what_runs_and_scoring_leave_around_is_ignored_silently(competitors):
    workload = competitors / "fast/study_0/ogbg_jax"
    for folder in (workload / "trial_1/checkpoint_50", workload.with_name("ogbg_pytorch")):
        folder.mkdir()
    for file in (workload / ".trial_1.lock", workload / "run.log", competitors / ".DS_Store"):
        file.touch()
    shutil.copytree(workload / "trial_1", competitors / "slow/study_0/trial_1")
    for output in ("scores", "scores", "other"):
        done = score(competitors, competitors / output, OGBG, "--strict")
        assert done.stderr == ""
        assert list(done.seconds.values()) == [11, 22]


def test_what_does_not_belong_is_ignored_and_named(competitors, out):
    better = competitors / "fast/study_0/ogbg_jax/trial_1"
    shutil.copytree(better, competitors / "slow/study_1/ogbg_jax/trial_1_old")
    shutil.copytree(better.parent.parent, competitors / "slow/study_0_old")
    shutil.copytree(better.parent, competitors / "slow/study_0/chess_jax")
    (competitors / "slow/study_0/chess_jax/trial_1/meta_data_0.json").unlink()
    (competitors / "notes.txt").touch()
    (competitors / "slow/notes.txt").touch()
    done = score(competitors, out, OGBG, "--strict")
    assert done.seconds["slow", "ogbg"] == 22
    assert sorted(item.split()[0] for item in done.json["findings"]["ignored"]) == [
        "chess",
        "notes.txt",
        "slow/notes.txt",
        "slow/study_0_old",
        "slow/study_1/ogbg_jax/trial_1_old",
    ]


@pytest.mark.parametrize(
    "place, said", [({"study": 3}, "4 of 3 studies"), ({"trial": 2}, "2 of 1 trials")]
)
def test_a_surplus_warns_and_fails_strict(competitors, out, place, said):
    rows = rows_hitting("ogbg", 5)
    write_trial(competitors, "slow", "ogbg", rows, meta_data_0=our_metadata("ogbg"), **place)
    assert said in score(competitors, out, OGBG).stderr
    assert said in score(competitors, out, OGBG, "--strict", status=2).stderr


def test_timestamped_folders_are_pooled_once(competitors, out):
    stamped = competitors / "slow-2026-01-02-03-04-05"
    stamped.mkdir()
    (competitors / "slow/study_2").rename(stamped / "study_2")
    (competitors / "slow/study_1").rename(competitors / "slow/study_1-2026-01-02-03-04-06")
    done = score(competitors, out, OGBG, "--strict")
    assert done.seconds == {("fast", "ogbg"): 11, ("slow", "ogbg"): 22}
    assert stamped.name in done.stderr


def test_one_workload_under_both_frameworks_is_an_error(competitors, out):
    write_trial(competitors, "slow", "ogbg", rows_hitting("ogbg", 5), study=1, framework="pytorch")
    assert "both frameworks" in score(competitors, out, status=2).stderr


def test_a_run_in_progress(competitors, out):
    files = {"meta_data_0": our_metadata("ogbg"), "summary": {"status": "running"}}
    going = write_trial(competitors, "going", "ogbg", rows_hitting("ogbg", None), **files)
    with (going / LOG).open("a") as log:
        log.write("60,300,0,6")
    (going / "flags_0.json").write_text('{"work')
    write_trial(competitors, "starting", "ogbg", [], **files)
    done = score(competitors, out, OGBG)
    assert done.seconds["going", "ogbg"] == math.inf
    assert (done.scores["going"], done.scores["starting"]) == (0, 0)
    for said in ("trial_1 (running)", "cut off", "flags_0.json is not"):
        assert said in done.stderr
    assert read_csv(out / "time_to_targets.csv")[-1] == {"submission": "starting", "ogbg": "inf"}
    assert done.stdout.count("unfinished (0 of 1 hit") == 2


def test_a_log_without_the_scored_column_borrows_nothing(pool, out):
    write_trial(pool, "a", "ogbg", rows_hitting("ogbg", 10))
    write_trial(pool, "a", "ogbg", rows_hitting("ogbg", 5), trial=2, metric="other")
    done = score(pool, out)
    assert done.seconds == {("a", "ogbg"): 10}
    assert f"trial_2 (no column validation/{goal('ogbg').metric})" in done.stderr
    assert "a/study_0/ogbg has 1 of 5 trials: no trial_2, trial_3" in done.stderr


def test_exclusion_wins_and_what_is_left_out_is_not_read(competitors, out):
    broken = write_trial(competitors, "broken", "ogbg", [(1, 1, "12%")])
    assert str(broken / LOG) in score(competitors, out, status=2).stderr
    flags = ("--include_submissions=fast,slow,broken", "--exclude_submissions=broken")
    assert list(score(competitors, out, *flags).scores) == ["fast", "slow"]


def test_the_speedup_over_a_baseline(competitors, out):
    done = score(competitors, out, OGBG, "--base=slow", "--comparison=fast", "--save_results")
    assert "0.5000 of the seconds of slow (geometric mean): 50.0% faster" in done.stdout
    assert "2.00x" in done.stdout
    assert (out / "speedups.csv").read_text().splitlines()[1:] == [
        "fast,slow,ogbg,11.0,22.0,0.5,exact"
    ]


def test_saved_results_score_the_same_without_the_logs(competitors, out):
    first = score(competitors, out, OGBG, "--save_results_to_filename=parsed.pkl")
    shutil.rmtree(competitors)
    assert score(None, out, OGBG, "--load_results_from_filename=parsed.pkl").json == first.json


def test_the_first_version_of_each_format(out):
    done = score(None, out, OGBG, f"--results_txt={SAMPLES / 'parsed_v1.json'}")
    sample = json.loads((SAMPLES / "leaderboard_v1.json").read_text())
    # Their wording is not part of the format.
    prose = {"notes": None, "findings": None}
    assert done.json | prose == sample | prose
    assert done.seconds == {("a", "ogbg"): 10, ("b", "ogbg"): 25}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("protocol", [0, 4])
def test_a_pickle_is_never_loaded(tmp_path, out, protocol):
    (tmp_path / "results").write_bytes(pickle.dumps(Trap(tmp_path / "ran"), protocol))
    done = score(None, out, f"--results_txt={tmp_path / 'results'}", status=2)
    assert ("is a pickle" if protocol else "not valid JSON") in done.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ('"format_version": 1', '"format_version": 3', "format version 3"),
        ('"seconds": [', '"seconds": [1, ', "damaged"),
        ('"ruleset": "self"', '"ruleset": 3', "damaged"),
    ],
)
def test_damaged_saved_results(tmp_path, out, old, new, cause):
    (tmp_path / "results").write_text((SAMPLES / "parsed_v1.json").read_text().replace(old, new))
    assert cause in score(None, out, f"--results_txt={tmp_path / 'results'}", status=2).stderr


@pytest.mark.parametrize(
    "flag, said",
    [
        ("--submission_directory=no/such/folder", "is not a folder"),
        ("--exclude_submissions=slwo", "Did you mean 'slow'?"),
        ("--exclude_submissions=fast,slow", "leaves no submission"),
        ("--benchmark_version=0.6", "Did you mean 'v0.6'?"),
        ("--workloads=ogb", "Did you mean 'ogbg'?"),
        ("--base=quick", "Unknown submission 'quick'"),
        ("--comparison=fast", "Give --base one of: fast, slow"),
        ("--bootstrap_draws=5", "too few"),
        ("--workload_targets=no/such/file", "No such file"),
        (f"--output_dir={__file__}", "Cannot write"),
    ],
)
def test_a_mistaken_flag(competitors, out, flag, said):
    assert said in score(competitors, out, flag, status=2).stderr


def test_no_logs(tmp_path, out):
    assert "--submission_directory" in algoeff("score", status=2).stderr
    assert "Expected <submission>/study_<i>" in score(tmp_path, out, status=2).stderr
