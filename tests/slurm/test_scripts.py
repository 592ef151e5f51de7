"""The shipped sbatch scripts, unchanged, on two nodes."""

import json
import re
import shlex

import pytest

from tests import harness
from tests.support import ROOT

pytestmark = pytest.mark.slurm

# From step 60 on, between two evaluations, a launch that has a file `hold_<launch>` says
# so and crawls, so that a signal finds it there. Its steps are slow enough to show a hasty kill.
HELD_SUBMISSION = """
import os, pathlib, time
from algorithmic_efficiency.submissions.schedule_free.{framework}_submission import *

_update_params = update_params

def update_params(**arguments):
    launch = os.environ.get("SLURM_RESTART_COUNT", "0")
    if arguments["global_step"] >= 60 and pathlib.Path(f"hold_{{launch}}").exists():
        pathlib.Path(f"held_{{launch}}").touch()
        time.sleep(1)
    return _update_params(**arguments)
"""

# Spaces and shell syntax have to reach the runner as they are.
NAME = "a $name; with *"
GOAL = {"validation_target": 0.87, "eval_period_steps": 50, "workload_options": "step_hint=2000"}


def submit(slurm, folder, framework, *flags, options=(), **settings):
    arguments = harness.run_arguments(
        folder, *flags, framework=None, experiment_name=NAME, device="cpu", **GOAL | settings
    )
    script = ROOT / "slurm" / f"{framework}.sbatch"
    return slurm.submit("--ntasks-per-node=1", *options, script, *arguments[1:], cwd=folder)


def submit_held(slurm, folder, framework, launches, *flags, options=()):
    path = folder / "held.py"
    path.write_text(HELD_SUBMISSION.format(framework=framework))
    for launch in launches:
        (folder / f"hold_{launch}").touch()
    job = submit(slurm, folder, framework, *flags, options=options, submission_path=path)
    job.wait_for(folder / f"held_{launches[0]}")
    return job


@pytest.fixture(scope="module", params=harness.FRAMEWORKS)
def unbroken(request, slurm_daemons, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    job = submit(slurm_daemons, folder, request.param, submission_path="schedule_free")
    job.wait()
    return request.param, job, harness.Records(folder, name=NAME)


def test_two_nodes_reach_the_target(unbroken):
    framework, job, records = unbroken
    assert job.facts()["NodeList"] == "n[1-2]"
    assert records.summary["status"] == "reached"
    assert records.json("meta_data_0.json")["world_size"] == 2
    assert records.json("flags_0.json")["framework"] == framework
    # One rank reports.
    assert job.output.count("Trial 1, from") == 1
    assert len(list(records.folder.rglob("*.csv"))) == 2
    assert len(list(records.folder.rglob("events.out.*"))) == 1
    steps = records.column("global_step")
    assert steps == [1, *range(50, records.summary["global_step"] + 1, 50)]


def test_a_requeued_job_resumes(slurm, unbroken, tmp_path):
    framework, _, expected = unbroken
    job = submit_held(slurm, tmp_path, framework, [0, 1], "--overwrite")
    # As Slurm does before the time limit: to the tasks, and not to the batch script.
    slurm.run("scancel", "--signal=USR1", job.id)
    job.wait_for(tmp_path / "held_1")
    slurm.submit("--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true", cwd=tmp_path)

    assert job.wait()["Restarts"] == "2"
    records = harness.Records(tmp_path, name=NAME)
    assert (records.summary["status"], records.summary["launches"]) == ("reached", 3)
    for name in ("measurements.csv", "eval_measurements.csv"):
        assert records.untimed_rows(name) == expected.untimed_rows(name)
    assert records.column("preemption_count")[:3] == [0, 0, 2]
    # Each launch saved where it stood, and none went back to the evaluation at step 50.
    first, second = map(int, re.findall(r"Resuming after step (\d+)", job.output))
    assert 60 < first < second
    assert "Stopped by SIGUSR1" in job.output
    assert "Stopped by SIGTERM" in job.output


@pytest.mark.parametrize(
    ("framework", "survivor", "options", "status"),
    [
        pytest.param("pytorch", "", [], 7, id="the other notices"),
        # A frozen task notices nothing, so only srun can end it.
        pytest.param(
            "jax",
            "os.kill(os.getpid(), signal.SIGSTOP)",
            ["--export=ALL,SLURM_WAIT=2"],
            137,
            id="the other hangs",
        ),
    ],
)
def test_one_dead_task_ends_the_job(slurm, tmp_path, framework, survivor, options, status):
    step = f"""
        if os.environ["SLURM_PROCID"] == "1":
            time.sleep(1)
            os._exit(7)
        {survivor}
    """
    path = harness.write_submission(tmp_path, step, extra="import signal")
    job = submit(slurm, tmp_path, framework, options=options, submission_path=path)
    facts = job.wait(status)
    assert (facts["JobState"], facts["Restarts"]) == ("FAILED", "0")


def test_a_cancelled_job_saves_and_stays_cancelled(slurm, tmp_path):
    job = submit_held(slurm, tmp_path, "pytorch", [0])
    slurm.run("scancel", job.id)
    facts = job.wait(status=143)
    assert (facts["JobState"], facts["Restarts"]) == ("CANCELLED", "0")
    assert harness.Records(tmp_path, name=NAME).summary["status"] == "interrupted"


@pytest.mark.parametrize(
    ("option", "launch"), [("--no-requeue", 0), ("--export=ALL,SLURM_RESTART_COUNT=100", 100)]
)
def test_a_job_that_may_not_restart_ends_at_the_warning(slurm, tmp_path, option, launch):
    job = submit_held(slurm, tmp_path, "pytorch", [launch], options=[option])
    slurm.run("scancel", "--signal=USR1", job.id)
    assert job.wait(status=138)["Restarts"] == "0"
    assert harness.Records(tmp_path, name=NAME).summary["status"] == "interrupted"


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--workload=mnsit", "Unknown workload 'mnsit'"), ("--append_timestamp", "could not find")],
)
def test_a_mistake_ends_the_job_with_status_2(slurm, tmp_path, flag, message):
    job = submit(slurm, tmp_path, "jax", flag)
    assert job.wait(status=2)["Restarts"] == "0"
    assert message in job.output


def test_a_batch_script_without_srun_is_one_process(slurm, tmp_path):
    command = shlex.join(["python", *map(str, harness.run_arguments(tmp_path, max_global_steps=2))])
    slurm.submit("--nodes=2", "--ntasks=2", f"--wrap={command}", cwd=tmp_path).wait()
    assert harness.Records(tmp_path).json("meta_data_0.json")["world_size"] == 1


def test_ranks_spread_unevenly(slurm):
    code = """
import dataclasses, json, os
from algorithmic_efficiency.distributed import topology
print(json.dumps(dataclasses.astuple(topology.detect(os.environ))))
"""
    output = slurm.run("srun", "--nodes=2", "--ntasks=3", "python", "-c", code)
    places = sorted(map(json.loads, output.splitlines()))
    assert [place[:4] for place in places] == [[0, 3, 0, 2], [1, 3, 1, 2], [2, 3, 0, 1]]
    assert {tuple(place[4:]) for place in places} == {("n1", places[0][5])}


def test_the_scripts_differ_only_in_their_settings():
    pytorch, jax = (
        (ROOT / "slurm" / f"{name}.sbatch").read_text().split(f"\nframework={name}\n")[1]
        for name in ("pytorch", "jax")
    )
    assert pytorch == jax
