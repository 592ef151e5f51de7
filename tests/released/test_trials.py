"""A trial that the release stopped continues as if the release had never stopped it."""

import json

import pytest

from tests.released import commands
from tests.released.samples import assert_trained_as_released, trial_files, unpack
from tests.support import algoeff

QUICK_IN_JAX = ("nadamw_jax", "schedule_free_jax", "shampoo_jax", "example_jax")
TRIALS = [
    pytest.param(name, marks=[] if fw == "pytorch" or name in QUICK_IN_JAX else [pytest.mark.slow])
    for name, (_, fw) in commands.TRIALS.items()
]


@pytest.fixture(autouse=True)
def samples(tmp_path):
    unpack(tmp_path, "code", "data", "trials")


def resume(folder, name, *flags, steps=commands.LAST_STEP, status=0):
    command = commands.trial(name, steps)
    return algoeff(*command, "--resume_last_run", *flags, cwd=folder, status=status)


@pytest.mark.parametrize("name", TRIALS)
def test_a_stopped_trial_resumes_with_the_losses_of_an_unbroken_one(tmp_path, name):
    assert f"Resuming after step {commands.STOPPED_AT}" in resume(tmp_path, name).output
    trial = f"{name}/spirals_{commands.TRIALS[name][1]}/trial_1"
    assert_trained_as_released(tmp_path, "trials", trial)


@pytest.mark.parametrize("name", ["nadamw_pytorch", "copy_pytorch"])
def test_the_submission_hash_that_the_release_logged_is_accepted(tmp_path, name):
    metadata = tmp_path / "trials" / name / "spirals_pytorch" / "trial_1" / "meta_data_0.json"
    logged = json.loads(metadata.read_text())["submission_hash"]
    assert "Resuming after step" in resume(tmp_path, name, f"--submission_hash={logged}").output


def test_another_submission_hash_is_refused(tmp_path):
    refusal = resume(tmp_path, "nadamw_pytorch", "--submission_hash=0123456789abcdef", status=2)
    assert "0123456789abcdef" in refusal.stderr


@pytest.mark.parametrize("change", ["--submission_path=adamw", "--batch_size=32"])
def test_a_changed_trial_is_refused_and_left_as_it_was(tmp_path, change):
    before = trial_files(tmp_path / "trials")
    resume(tmp_path, "nadamw_pytorch", change, status=2)
    assert trial_files(tmp_path / "trials") == before


def test_a_trial_of_a_copy_is_refused_once_the_copy_is_edited(tmp_path):
    settings = tmp_path / "copies" / "shampoo" / "settings.py"
    settings.write_text(settings.read_text().replace("warmup_factor=0.02", "warmup_factor=0.5"))
    assert "hash" in resume(tmp_path, "copy_pytorch", status=2).stderr


def test_a_finished_trial_is_left_as_it_was(tmp_path):
    before = trial_files(tmp_path / "trials")
    resume(tmp_path, "nadamw_pytorch", steps=commands.STOPPED_AT)
    assert trial_files(tmp_path / "trials") == before


def test_a_finished_trials_log_is_restored_from_its_checkpoint(tmp_path):
    log = tmp_path / "trials/nadamw_pytorch/spirals_pytorch/trial_1/eval_measurements.csv"
    written = log.read_bytes()
    header, _, *rest = written.splitlines(keepends=True)
    log.write_bytes(b"".join([header, *rest]))
    assert "restored" in resume(tmp_path, "nadamw_pytorch", steps=commands.STOPPED_AT).stderr
    assert log.read_bytes() == written
