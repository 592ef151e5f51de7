"""Studies from their first command to their leaderboard, through crashes, kills and additions."""

import json
import os
import re
import shutil
import signal

import pytest

from tests.harness import FRAMEWORKS, Ranks, snapshot, write_submission
from tests.study.support import leaderboard, study, study_arguments, trial, write_obedient
from tests.support import ROOT, algoeff

slow = pytest.mark.slow


def status(folder):
    return algoeff("study", "--status", f"--experiment_dir={folder / 'race'}").stdout


def test_a_crash_spoils_nothing_is_retried_on_request_and_a_changed_file_is_noticed(tmp_path):
    path = write_obedient(tmp_path, "raise KeyError('the cause')")
    both = {"submissions": f"nadamw,{path}"}
    done = study(tmp_path, "--nosmoke_test", status=1, **both)
    assert "obedient/study_0/mnist_mini_pytorch/trial_1: failed (KeyError" in done.stderr
    assert [entry["score"] for entry in leaderboard(tmp_path).values()] == [1, 0]
    assert "2 trials: 1 done, 1 failed." in status(tmp_path)

    finished = snapshot(tmp_path / "race" / "nadamw")
    (tmp_path / "orders").unlink()
    done = study(tmp_path, "--retry_failed", **both)
    assert "1 of 2 trials to run" in done.stdout and "report.html" in done.stdout
    assert snapshot(tmp_path / "race" / "nadamw") == finished
    # The two are one algorithm, and rivals share their seeds.
    assert trial(tmp_path, "obedient").untimed_rows() == trial(tmp_path, "nadamw").untimed_rows()

    assert "--rng_seed was 0, and is now 1" in study(tmp_path, status=2, rng_seed=1).stderr
    path.write_text(path.read_text() + "# edited\n")
    refusal = study(tmp_path, status=2, submissions=path, num_studies=2).stderr
    assert "The submission obedient has changed" in refusal
    assert not (tmp_path / "race" / "obedient" / "study_1").exists()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"extra": "import nowhere"}, "nowhere"),
        pytest.param({"step": "1 / 0"}, "ZeroDivisionError", marks=slow),
        pytest.param({"extra": "del data_selection"}, "does not define data_selection", marks=slow),
    ],
)
def test_a_broken_submission_is_found_before_the_first_trial(tmp_path, fault, words):
    path = write_submission(tmp_path, name="broken.py", **fault)
    message = study(tmp_path, status=2, submissions=f"{path},nadamw").stderr
    assert "broken" in message and words in message
    assert not (tmp_path / "race").exists()


@slow
def test_additions_run_only_what_is_new_and_each_trial_has_its_own_cores(tmp_path):
    study(tmp_path)
    first = snapshot(tmp_path / "race" / "nadamw" / "study_0")
    orders = f"open(f'{tmp_path}/cpus{{os.getpid()}}', 'w').write(str([*os.sched_getaffinity(0)]))"
    path = write_obedient(tmp_path, orders)
    assert (
        "3 of 4 trials to run"
        in study(tmp_path, submissions=f"nadamw,{path}", num_studies=2).stdout
    )
    assert snapshot(tmp_path / "race" / "nadamw" / "study_0") == first
    assert trial(tmp_path, "nadamw", 1).untimed_rows() != trial(tmp_path, "nadamw").untimed_rows()
    assert all(entry["interval"] for entry in leaderboard(tmp_path).values())
    used = [json.loads(file.read_text()) for file in tmp_path.glob("cpus*")]
    assert len(used) == 2 and all(len(cpus) <= 2 for cpus in used)
    assert all(set(cpus) < os.sched_getaffinity(0) for cpus in used)


@slow
@pytest.mark.end_to_end
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_study_continues(tmp_path, number):
    path = write_obedient(tmp_path, f"open('{tmp_path}/held', 'w').close(); time.sleep(0.5)")
    arguments = study_arguments(tmp_path, "--nosmoke_test", submissions=path)
    with Ranks([["-m", "algorithmic_efficiency", *arguments]], {"PYTHONPATH": str(ROOT)}) as first:
        first.wait_until((tmp_path / "held").exists)
        assert "1 trials: 0 done, 1 running." in status(tmp_path)
        first.processes[0].send_signal(number)
        assert first.wait() == [130 if number == signal.SIGINT else -9]
    (tmp_path / "orders").unlink()
    study(tmp_path, submissions=f"nadamw,{path}")
    assert trial(tmp_path, "obedient").summary["launches"] == 2
    assert "Resuming after step 2" in next(tmp_path.rglob("obedient/*/*/trial_1.log")).read_text()
    assert trial(tmp_path, "obedient").untimed_rows() == trial(tmp_path, "nadamw").untimed_rows()


@slow
def test_a_trial_ends_as_a_script_does(tmp_path):
    orders = """if arguments["global_step"] == 20:
    import atexit, sys
    sys.left_open = orders.with_name("left_open").open("w")
    sys.left_open.write("kept")
    atexit.register(orders.with_name("handled").touch)
    """
    study(tmp_path, submissions=write_obedient(tmp_path, orders))
    assert (tmp_path / "left_open").read_text() == "kept" and (tmp_path / "handled").exists()


@slow
def test_a_file_edited_during_the_study_is_not_mixed_in(tmp_path):
    path = write_obedient(tmp_path, "open(__file__, 'a').write('#')")
    done = study(tmp_path, "--nosmoke_test", status=1, submissions=path, num_studies=2, parallel=1)
    assert re.search(r"The code has changed.*obedient\.py was ", done.stderr)
    assert [folder.name for folder in (tmp_path / "race" / "obedient").iterdir()] == ["study_0"]


@slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_trial_may_have_several_ranks(tmp_path, framework):
    study(tmp_path, framework=framework, ranks=2)
    records = trial(tmp_path, "nadamw")
    assert records.json("meta_data_0.json")["device_count"] == 2
    assert records.summary["status"] == "reached"


@slow
def test_jax_may_have_a_process_for_each_device(tmp_path):
    settings = {"framework": "jax", "ranks": 2}
    study(tmp_path, "--jax_process_per_device", **settings)
    records = trial(tmp_path, "nadamw")
    facts = records.json("meta_data_0.json")
    assert (facts["world_size"], facts["device_count"]) == (2, 2)
    assert records.summary["status"] == "reached"
    assert "--jax_process_per_device was True" in study(tmp_path, status=2, **settings).stderr
    flags = "--jax_process_per_device", "--slurm"
    assert "one JAX process on each node" in study(tmp_path, *flags, status=2, **settings).stderr


@slow
def test_the_savings_leave_the_result_as_it_is(tmp_path):
    points = [{"learning_rate": rate} for rate in (0.001, 0.003, 0.0)]
    (tmp_path / "space.json").write_text(json.dumps(points))
    settings = {
        "submissions": write_obedient(tmp_path, ""),
        "tuning_ruleset": "external",
        "tuning_search_space": tmp_path / "space.json",
        "parallel": 1,
    }
    whole, short = tmp_path / "whole", tmp_path / "short"
    study(whole, "--nosmoke_test", **settings)
    study(short, "--nosmoke_test", "--stop_when_beaten", "--validation_only", **settings)
    hopeless = trial(short, "obedient", number=3)
    assert hopeless.summary["status"] == "beaten"
    assert (
        hopeless.summary["global_step"] < trial(whole, "obedient", number=3).summary["global_step"]
    )
    assert not any(name.startswith(("test/", "train/")) for name in hopeless.rows()[0])
    steps = [leaderboard(f)["obedient"]["workloads"]["mnist_mini"]["steps"] for f in (whole, short)]
    assert steps[0] == steps[1] is not None
    # Without the option it is taken up again.
    study(short, "--validation_only", **settings)
    assert hopeless.summary["status"] == "missed"


def test_a_study_saved_in_format_1_is_read(tmp_path):
    """The sample is what a release wrote. It must never be made again."""
    shutil.copytree(ROOT / "tests" / "samples" / "study_v1", tmp_path / "race")
    shown = status(tmp_path)
    assert "2 trials: 1 done, 1 failed." in shown and "KeyError: 'the cause'" in shown
