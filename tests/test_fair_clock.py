"""The clock is the same for all ranks, says when it was disturbed, and ends a trial that hangs."""

import json
import os
import signal
import sys

import psutil
import pytest

from algorithmic_efficiency.launch import claims
from algorithmic_efficiency.launch.slots import Slot
from tests.harness import (
    FRAMEWORKS,
    Ranks,
    Records,
    run,
    run_arguments,
    run_ranks,
    timed_goal,
    write_submission,
)
from tests.study.support import study_arguments, write_obedient

SPIN = """
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
"""
linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="needs Linux's scheduler statistics"
)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_all_ranks_see_the_same_train_state_even_if_only_one_reads_it(tmp_path, framework):
    step = """
    time.sleep(0.01 * int(os.environ["RANK"]))
    if global_step % 2 == 0 or os.environ["RANK"] == "0":
        print("seen", json.dumps([global_step, dict(train_state)]))
    """
    settings = {"submission_path": write_submission(tmp_path, step), "framework": framework}
    outputs = run_ranks(2, tmp_path, max_global_steps=9, eval_period_steps=4, **settings)
    first, second = (
        dict(json.loads(line[5:]) for line in output.splitlines() if line.startswith("seen"))
        for output in outputs
    )
    assert second == {step: state for step, state in first.items() if step % 2 == 0}
    times = [state["accumulated_submission_time"] for state in first.values()]
    # Each is that of the slower rank after the step before.
    assert all(seconds >= 0.01 * step for step, seconds in enumerate(times)) and len({*times}) == 9
    assert first[8]["last_eval_time"] > first[3]["last_eval_time"] > first[0]["last_eval_time"] == 0


def test_set_up_and_cpu_time_are_recorded_and_prepare_for_eval_pays_for_its_batches(tmp_path):
    extra = """
    def init_optimizer_state(*_):
        time.sleep(0.3)

    def data_selection(_, queue, *rest):
        globals()["QUEUE"] = queue
        return next(queue)
    """
    prepare = "for _ in range(10): next(QUEUE)"
    path = write_submission(tmp_path, "spin(0.1); time.sleep(0.2)", prepare, extra)
    path.write_text(path.read_text() + SPIN)
    run(tmp_path, submission_path=path, max_global_steps=2)
    summary = Records(tmp_path).summary
    assert Records(tmp_path).column("counted_steps") == [11, 22]
    assert summary["init_optimizer_state_s"] >= 0.3
    assert 0.2 <= summary["submission_cpu_s"] < summary["submission_s"] - 0.3


def test_a_suspension_is_reported_and_a_sleep_is_not(tmp_path):
    step = """
    if global_step == 1:
        time.sleep(1.6)
    if global_step == 2:
        subprocess.Popen(f"sleep 2.2; kill -CONT {os.getpid()}", shell=True)
        os.kill(os.getpid(), signal.SIGSTOP)
    """
    path = write_submission(tmp_path, step, extra="import signal, subprocess")
    done = run(tmp_path, submission_path=path, max_global_steps=3)
    (warning,) = (w for w in Records(tmp_path).summary["clock_warnings"] if "suspended" in w)
    assert warning in done.stderr
    assert 1.5 <= float(warning.split()[5]) <= Records(tmp_path).summary["submission_s"] - 1.5


@linux_only
def test_waiting_for_a_core_is_reported(tmp_path):
    step = """
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    neighbours = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(3)]
    spin(0.5)
    for neighbour in neighbours:
        neighbour.kill()
    """
    path = write_submission(tmp_path, step, extra="import subprocess" + SPIN)
    assert (
        "waited for a free CPU core"
        in run(tmp_path, submission_path=path, max_global_steps=1).stderr
    )


@pytest.mark.parametrize("work", ["spin(0.4)", "spin(0.4); time.sleep(99)", "time.sleep(99)"])
def test_a_thread_that_works_during_an_evaluation_is_reported(tmp_path, work):
    start = f"threading.Thread(target=lambda: exec('GO.wait(); {work}'), daemon=True).start()"
    prepare = f"if global_step == 1: {start}"
    extra = "import builtins, threading\nGO = builtins.GO" + SPIN
    before = f"""
    import builtins, threading, time
    from tests import hooks

    def let_it_work():
        builtins.GO.set()
        start = time.process_time()
        while time.process_time() < start + 0.4 * {"spin" in work}:
            time.sleep(0.05)
        time.sleep(0.1)

    builtins.GO = threading.Event()
    hooks.before("evaluation", let_it_work, call=1)
    """
    path = write_submission(tmp_path, prepare=prepare, extra=extra)
    done = run(tmp_path, submission_path=path, max_global_steps=2, before=before)
    assert ("while its clock was stopped" in done.stderr) == ("spin" in work)


HANG = "if global_step == 2 and hyperparameters.hangs: threading.Event().wait()"


def hanging(folder, step=HANG):
    (folder / "space.json").write_text('[{"hangs": true}, {"hangs": false}]')
    return {
        "submission_path": write_submission(folder, step, extra="import signal, threading"),
        "tuning_ruleset": "external",
        "tuning_search_space": folder / "space.json",
        "max_global_steps": 4,
    }


def test_a_hung_trial_is_a_miss_with_its_stack_and_the_next_one_runs(tmp_path):
    done = run(tmp_path, hang_timeout=1, num_tuning_trials=2, **hanging(tmp_path))
    assert "in update_params" in done.stderr and "threading.Event().wait()" in done.stderr
    first, second = Records(tmp_path).summary, Records(tmp_path, 2).summary
    assert (first["status"], first["end_reason"], first["global_step"]) == ("missed", "hung", 2)
    assert second["global_step"] == 4


@pytest.mark.slow
@pytest.mark.end_to_end
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_call_that_ignores_signals_ends_its_process_past_the_budget(tmp_path, ranks):
    step = f"signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n{HANG}"
    before = timed_goal(budget_s=1, eval_period_s=100)
    run_ranks(ranks, tmp_path, before=before, status=1, **hanging(tmp_path, step))
    summary = Records(tmp_path).summary
    assert (summary["status"], summary["end_reason"]) == ("missed", "hung")
    assert summary["submission_s"] >= 11


@pytest.mark.slow
@pytest.mark.end_to_end
def test_two_ctrl_cs_leave_no_orphan(tmp_path):
    orders = f"open('{tmp_path}/pid', 'w').write(str(os.getpid())); time.sleep(999)"
    arguments = study_arguments(
        tmp_path, "--nosmoke_test", submissions=write_obedient(tmp_path, orders)
    )
    with Ranks([["-m", "algorithmic_efficiency", *arguments]]) as study:
        study.wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        trial = psutil.Process(int((tmp_path / "pid").read_text()))
        study.processes[0].send_signal(signal.SIGINT)
        study.wait_until(lambda: "Ctrl-C again" in study.outputs[0])
        study.processes[0].send_signal(signal.SIGINT)
        assert study.wait() == [130]
    assert psutil.wait_procs([trial], timeout=30)[1] == []


def test_a_held_lock_names_its_process(tmp_path):
    settings = hanging(tmp_path)
    with Ranks([run_arguments(tmp_path, **settings)]) as first:
        first.wait_until(lambda: any(tmp_path.rglob("checkpoint_1/manifest.json")))
        refusal = run(tmp_path, "--resume_last_run", status=2, **settings).stderr
        assert f"process {first.processes[0].pid} on {os.uname().nodename}" in refusal


def test_studies_take_different_cores_or_warn(caplog):
    slots = [Slot(cores=((0, 8),)), Slot(cores=((1, 9),))]
    with claims.free_slots(slots, 1) as first, claims.free_slots(slots, 2) as second:
        assert (first, second) == (slots[:1], slots[1:]) and "will share" not in caplog.text
        with claims.free_slots(slots, 1) as third:
            assert third == slots[:1] and f"(process {os.getpid()} on" in caplog.text
            assert "will share" in caplog.text
    with claims.free_slots(slots, 2) as afterwards:
        assert afterwards == slots


@pytest.mark.parametrize(
    ("flag", "budget_s"),
    [("--workload_options=step_hint=500", 20), ("--eval_period_steps=10", 100)],
)
def test_the_nominal_seconds_keep_the_proportion_of_the_steps(tmp_path, flag, budget_s):
    run(tmp_path, flag, max_global_steps=1)
    facts = Records(tmp_path).json("meta_data_0.json")
    nominal = facts["workload.max_allowed_runtime_sec"], facts["workload.eval_period_time_sec"]
    assert nominal == (budget_s, 1)
