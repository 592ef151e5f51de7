"""Unpacking the samples of release 0.1, and comparing a trial with what that release computed."""

import csv
import json
import tarfile

import pytest

from tests.support import ROOT

SAMPLES = ROOT / "tests" / "samples" / "release_0_1"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
# Allows for the rounding of another CPU. Losing the optimizer's state changes a loss by more.
TOLERANCE = 1e-4


def unpack(folder, *archives):
    for name in archives:
        with tarfile.open(SAMPLES / f"{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")


def read_table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def assert_trained_as_released(folder, kind, trial):
    """`trial` is the trial's folder inside `folder / kind`."""
    expected = EXPECTED[kind][trial]
    summary = json.loads((folder / kind / trial / "summary.json").read_text())
    rows = read_table(folder / kind / trial / "eval_measurements.csv")
    assert [int(row["global_step"]) for row in rows] == expected["steps"]
    losses = [float(row["validation/loss"]) for row in rows]
    assert losses == pytest.approx(expected["losses"], rel=TOLERANCE)
    assert summary["rng_seed"] == expected["rng_seed"]
    assert summary["steps_to_target"] == expected["steps_to_target"]
    # The release recorded none under self-tuning.
    for name, value in (expected["hyperparameters"] or {}).items():
        assert summary["hyperparameters"][name] == pytest.approx(value, rel=1e-12)


def trial_files(folder):
    """Returns the content of every file in the trials' folders under `folder`."""
    trials = [summary.parent for summary in folder.rglob("summary.json")]
    assert trials
    return {path: path.read_bytes() for t in trials for path in t.rglob("*") if path.is_file()}
