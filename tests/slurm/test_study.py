"""`algoeff study --slurm`: a job array on two nodes, with requeues."""

import json

import pytest

from tests.study.support import leaderboard, study_arguments, trial, write_obedient
from tests.sweep.support import sweep_arguments, table

pytestmark = pytest.mark.slurm

# A launch that has a file `hold_<launch>` says so and crawls, so that a signal finds it there.
ORDERS = """
launch = os.environ.get("SLURM_RESTART_COUNT", "0")
if orders.with_name(f"hold_{launch}").exists():
    orders.with_name(f"held_{launch}").touch()
    time.sleep(1)
"""


def test_an_array_is_requeued_resumed_and_scored(slurm, tmp_path):
    path = write_obedient(tmp_path, ORDERS)
    for launch in (0, 1):
        (tmp_path / f"hold_{launch}").touch()
    options = "--slurm_options=nodes=2,mem=4G,job-name=my-race"
    flags = ("--slurm", options, "--ranks=2", "--nosmoke_test")
    command = ["algoeff", *study_arguments(tmp_path, *flags, submissions=f"{path},nadamw")]
    slurm.run(*command, "--nowait")
    (record,) = tmp_path.glob("race/.study/trials/obedient/*/*/trial_1.json")
    job = json.loads(record.read_text())["slurm_job"]
    assert job.endswith("_0")

    def wait_for(name):
        slurm.wait_until(
            (tmp_path / name).exists, name, explain=record.with_suffix(".log").read_text
        )

    wait_for("held_0")
    assert f"running (Slurm job {job})" in slurm.run(*command, "--status")
    assert "JobName=my-race" in slurm.run("scontrol", "show", "job", job)
    # As Slurm does before the time limit.
    slurm.run("scancel", "--signal=USR2", job)
    wait_for("held_1")
    slurm.submit("--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true", cwd=tmp_path)
    # It sends nothing twice, and waits.
    assert "0 of 2 trials to run" in slurm.run(*command)

    requeued, unbroken = trial(tmp_path, "obedient"), trial(tmp_path, "nadamw")
    assert (requeued.summary["launches"], unbroken.summary["launches"]) == (3, 1)
    assert requeued.json("meta_data_2.json")["world_size"] == 2
    assert requeued.untimed_rows() == unbroken.untimed_rows()
    assert record.with_suffix(".log").read_text().count("Resuming after step 2") == 2
    assert leaderboard(tmp_path).keys() == {"obedient", "nadamw"}


def test_a_crash_is_recorded_and_not_requeued(slurm, tmp_path):
    path = write_obedient(tmp_path, "raise KeyError('the cause')")
    command = study_arguments(tmp_path, "--slurm", "--nosmoke_test", submissions=path)
    shown = slurm.run("sh", "-c", '"$@" 2>&1; echo "status $?"', "sh", "algoeff", *command)
    assert "failed (KeyError: 'the cause')" in shown and shown.endswith("status 1\n")
    assert trial(tmp_path, "obedient").summary["launches"] == 1


@pytest.mark.parametrize(("more", "cpus"), [("", 8), (",cpus-per-gpu=3", 3)])
def test_a_trial_on_a_gpu_node_gets_several_cpus(slurm, tmp_path, more, cpus):
    path = write_obedient(tmp_path, "print('CPUs:', os.environ['SLURM_CPUS_PER_TASK'])")
    flags = "--slurm", f"--slurm_options=gpus-per-node=1,mem=4G{more}", "--nosmoke_test"
    slurm.run("algoeff", *study_arguments(tmp_path, *flags, submissions=path))
    (log,) = tmp_path.glob("race/.study/trials/obedient/*/*/trial_1.log")
    assert f"CPUs: {cpus}\n" in log.read_text()


def test_a_sweep_is_an_array_too(slurm, tmp_path):
    flags = "--slurm", "--grid=learning_rate=0.01,0.1", "--grid=batch_size=4"
    assert "learning_rate=0.1" in slurm.run("algoeff", *sweep_arguments(tmp_path, *flags))
    trials = table(tmp_path, "trials.csv")
    assert trials[["learning_rate", "batch_size", "status"]].values.tolist() == [
        [0.01, 4, "finished"],
        [0.1, 4, "finished"],
    ]
    assert len([*tmp_path.glob("grid/.study/trials/adamw/*/*/trial_*.json")]) == 2


def test_a_named_optimizer_needs_no_framework(slurm, tmp_path):
    flags = ["--submissions=adam=torch.optim:Adam", "--workloads=mnist_mini", "--num_studies=1"]
    flags += ["--max_global_steps=2", f"--experiment_dir={tmp_path / 'race'}"]
    slurm.run("algoeff", "study", "--slurm", "--nosmoke_test", *flags)
    summary = trial(tmp_path, "adam").summary
    assert (summary["global_step"], summary["identity"]["framework"]) == (2, "pytorch")
