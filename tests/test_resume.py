"""A run that is stopped, killed or short of disk, and then resumed, ends as an unbroken one."""

import json
import shutil
import signal

import pytest

from tests.harness import (
    Ranks,
    Records,
    minis_and_frameworks,
    run,
    run_arguments,
    run_ranks,
    saved_weights,
    snapshot,
    write_submission,
)
from tests.support import ROOT

slow = pytest.mark.slow

# Kills rank 0 just before the nth call of a function in this launch.
KILL = """
import os, zipfile
from algorithmic_efficiency.data.streams import InputQueue
from algorithmic_efficiency.results.summary import Summary

def doomed(*arguments, original={0}, calls=[]):
    calls.append(None)
    if len(calls) == {1} and os.environ.get("RANK", "0") == "0":
        os.kill(os.getpid(), 9)
    return original(*arguments)
{0} = doomed
"""
KILLS = [
    KILL.format("InputQueue.__next__", 17),
    KILL.format("zipfile.ZipFile.writestr", 5),
    # The last checkpoint and the closing row are there, and the summary is not.
    KILL.format("Summary.write", 2),
]


def assert_same_trial(resumed, unbroken):
    assert saved_weights(resumed) == saved_weights(unbroken)
    for name in ("measurements.csv", "eval_measurements.csv"):
        assert resumed.untimed_rows(name) == unbroken.untimed_rows(name)
    assert resumed.column("score") == sorted(resumed.column("score"))


@pytest.mark.parametrize(
    ("framework", "workload", "algorithm", "ranks"),
    [
        pytest.param("pytorch", "ogbg_mini", "shampoo", 2, marks=slow),
        ("jax", "mnist_mini", "schedule_free", 1),
        ("pytorch", "ogbg_mini", "shampoo", 1),
        pytest.param("jax", "ogbg_mini", "nadamw", 2, marks=slow),
    ],
)
def test_killed_and_resumed_equals_unbroken(tmp_path, framework, workload, algorithm, ranks):
    point = {"learning_rate": 0.002, "dropout_rate": 0.1}
    point |= {"precondition_frequency": 7} if algorithm == "shampoo" else {}
    (tmp_path / "space.json").write_text(json.dumps([point]))
    settings = {
        "framework": framework,
        "workload": workload,
        "submission_path": algorithm,
        "tuning_ruleset": "external",
        "tuning_search_space": tmp_path / "space.json",
        "eval_period_steps": 10,
        "max_global_steps": 30,
    }
    run_ranks(ranks, tmp_path, experiment_name="unbroken", **settings)
    for launch, kill in enumerate(KILLS):
        # Later launches have to find the seed by themselves.
        settings["rng_seed"] = None if launch else 0
        command = run_arguments(tmp_path, "--resume_last_run", before=kill, **settings)
        with Ranks([command] * ranks) as processes:
            assert processes.wait()[0] == -signal.SIGKILL, processes.outputs
    run_ranks(ranks, tmp_path, "--resume_last_run", **settings)
    assert_same_trial(Records(tmp_path), Records(tmp_path, name="unbroken"))
    assert Records(tmp_path).column("preemption_count") == [0, 0, 2, 2]


@pytest.mark.parametrize(("name", "framework"), minis_and_frameworks())
def test_every_mini_resumes_exactly_on_two_ranks(tmp_path, name, framework):
    # Schedule-Free has the most to do with a model's state.
    settings = {"workload": name, "framework": framework, "submission_path": "schedule_free"}
    settings |= {"eval_period_steps": 4, "max_global_steps": 8, "eval_splits": "validation"}
    run_ranks(2, tmp_path, experiment_name="unbroken", **settings)
    unbroken = Records(tmp_path, name="unbroken")
    # What a kill during the last save leaves.
    shutil.copytree(tmp_path / "unbroken", tmp_path / "test")
    killed = Records(tmp_path)
    running = {**killed.summary, "status": "running", "end_reason": None}
    (killed.folder / "summary.json").write_text(json.dumps(running))
    shutil.rmtree(killed.folder / "checkpoint_8")
    assert "Resuming after step 4." in run_ranks(2, tmp_path, "--resume_last_run", **settings)[0]
    assert_same_trial(killed, unbroken)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(folder, max_global_steps=150)
    return Records(folder)


SIGNAL = """
import os
from tests import hooks

if os.environ.get("RANK", "1") == "1":
    hooks.before("{0}", lambda: os.kill(os.getpid(), {2}), call={1})
"""


@pytest.mark.parametrize(
    ("number", "where", "call", "stopped_at"),
    [
        (signal.SIGTERM, "data_selection", 77, 77),
        # An evaluation has four batches.
        (signal.SIGINT, "evaluation_batch", 6, 25),
        (signal.SIGUSR1, "evaluation_batch", 26, 150),
    ],
)
def test_a_signal_saves_and_stops(tmp_path, unbroken, number, where, call, stopped_at):
    before = SIGNAL.format(where, call, int(number))
    done = run(tmp_path, before=before, max_global_steps=150, status=128 + number)
    assert "--resume_last_run" in done.stderr and "Traceback" not in done.stderr
    stopped = Records(tmp_path).summary
    assert (stopped["status"], stopped["global_step"]) == ("interrupted", stopped_at)
    done = run(tmp_path, "--resume_last_run", max_global_steps=150)
    assert f"Resuming after step {stopped_at}." in done.stderr
    assert_same_trial(Records(tmp_path), unbroken)
    assert Records(tmp_path).column("score")[-1] >= stopped["submission_s"]


def test_a_signal_to_one_rank_stops_all(tmp_path):
    before = SIGNAL.format("data_selection", 7, int(signal.SIGTERM))
    run_ranks(2, tmp_path, before=before, status=128 + signal.SIGTERM)
    # The other rank hears of it a step later.
    assert (Records(tmp_path).folder / "checkpoint_8" / "manifest.json").exists()
    refusal = run(tmp_path, "--resume_last_run", status=2).stderr
    assert "the number of ranks was 2, and is now 1" in refusal


def test_time_is_neither_gained_nor_charged_twice(tmp_path):
    step = """
    time.sleep(1.5 if global_step in (0, 2) else 0)
    if global_step == 3 and "KILL" in os.environ:
        os.kill(os.getpid(), 9)
    """
    settings = {"submission_path": write_submission(tmp_path, step), "max_global_steps": 5}
    run(tmp_path, env={"KILL": ""}, status=-signal.SIGKILL, **settings)
    run(tmp_path, "--resume_last_run", **settings)
    assert 3 <= Records(tmp_path).summary["submission_s"] < 4.5


@pytest.mark.parametrize("damage", ["flipped bit", "cut short", "bad manifest"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, unbroken, damage):
    shutil.copytree(unbroken.folder.parents[1], tmp_path / "test")
    records = Records(tmp_path)
    running = {**records.summary, "status": "running", "end_reason": None}
    (records.folder / "summary.json").write_text(json.dumps(running))
    (path,) = records.folder.glob(
        "checkpoint_150/" + ("*.json" if "manifest" in damage else "*.zip")
    )
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content if damage == "flipped bit" else content[:-20])
    done = run(tmp_path, "--resume_last_run", max_global_steps=150)
    assert "checkpoint_150 is damaged" in done.stderr and "after step 125." in done.stderr
    assert_same_trial(records, unbroken)
    assert records.column("global_step", "replaced_1_eval_measurements.csv") == [150]


def test_a_full_disk_keeps_the_last_good_checkpoint_and_the_run_goes_on(tmp_path, unbroken):
    # From step 60 on, the system refuses to let any file grow to a checkpoint's size.
    before = """
    import resource
    from tests import hooks

    limit = resource.RLIMIT_FSIZE, (200_000, 200_000)
    hooks.before("data_selection", lambda: resource.setrlimit(*limit), call=61)
    """
    flag = "--nosave_intermediate_checkpoints"
    done = run(tmp_path, flag, before=before, max_global_steps=120)
    assert "Could not save a checkpoint" in done.stderr
    records = Records(tmp_path)
    assert records.summary["global_step"] == 120
    assert [path.name for path in records.folder.glob("checkpoint_*")] == ["checkpoint_50"]
    run(tmp_path, flag, "--resume_last_run", max_global_steps=150)
    assert_same_trial(records, unbroken)


def test_finished_trials_are_skipped(tmp_path):
    settings = {"tuning_ruleset": "external", "max_global_steps": 2}
    run(tmp_path, **settings)
    finished = snapshot(Records(tmp_path).folder)
    done = run(tmp_path, "--resume_last_run", num_tuning_trials=2, **settings)
    assert snapshot(Records(tmp_path).folder) == finished
    assert done.stdout.count("unfinished") == 2
    assert "Score: none yet. --max_global_steps stopped 2 trial(s)" in done.stdout


def test_a_second_launch_cannot_touch_a_running_trial(tmp_path):
    go = tmp_path / "go"
    step = f"while global_step == 2 and not os.path.exists({str(go)!r}): time.sleep(0.05)"
    settings = {"submission_path": write_submission(tmp_path, step), "max_global_steps": 3}
    with Ranks([run_arguments(tmp_path, **settings)]) as first:
        first.wait_until(lambda: any(tmp_path.rglob("checkpoint_1/manifest.json")))
        for flag in ("--resume_last_run", "--overwrite"):
            assert "Another launch is running" in run(tmp_path, flag, status=2, **settings).stderr
        go.touch()
        assert first.wait() == [0]
    assert Records(tmp_path).column("global_step") == [1, 3]


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
def test_a_trial_saved_in_format_1_resumes(tmp_path, framework):
    """The samples are what a release wrote. They must never be made again."""
    samples = ROOT / "tests" / "samples" / "trial_v1"
    name = f"mnist_mini_{framework}"
    shutil.copytree(samples / name, tmp_path / "test" / name)
    settings = {
        "submission_path": samples / f"{framework}_submission.py",
        "framework": framework,
        "workload_options": "width=2,step_hint=100",
        "validation_target": 0.99,
        "eval_period_steps": 4,
        "max_global_steps": 8,
    }
    assert "Resuming after step 4." in run(tmp_path, "--resume_last_run", **settings).stderr
    run(tmp_path, experiment_name="unbroken", **settings)
    expected = Records(tmp_path, name="unbroken").column("validation/loss")
    assert Records(tmp_path).column("validation/loss") == pytest.approx(expected, rel=1e-4)
