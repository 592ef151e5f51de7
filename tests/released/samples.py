"""Unpacking the samples of release 0.1, and comparing a trial with what that release computed."""

import csv
import json
import tarfile

import pytest

from tests.support import ROOT

SAMPLES = ROOT / "tests" / "samples" / "release_0_1"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
# Relative, on the validation loss. With the kernels of an older CPU, a resumed trial's loss differs
# by up to 5e-8. With the optimizer's state set to zero, it differs by 2e-5 (Lion) or more.
TOLERANCE = 2e-6
# Where training amplifies rounding errors. The same kernels give differences of up to 1.4e-4.
WIDE_TOLERANCE = 1e-3


def unpack(folder, *archives):
    for name in archives:
        with tarfile.open(SAMPLES / f"{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")


def read_table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def assert_trained_as_released(folder, kind, trial, tolerance=TOLERANCE, evaluations=None):
    """`trial` is the trial's folder inside `folder / kind`.

    With `evaluations`, only that many are compared, from the first.
    """
    expected = EXPECTED[kind][trial]
    summary = json.loads((folder / kind / trial / "summary.json").read_text())
    rows = read_table(folder / kind / trial / "eval_measurements.csv")[:evaluations]
    assert [int(row["global_step"]) for row in rows] == expected["steps"][:evaluations]
    losses = [float(row["validation/loss"]) for row in rows]
    assert losses == pytest.approx(expected["losses"][:evaluations], rel=tolerance)
    assert summary["end_reason"] is not None
    if evaluations is None:
        assert summary["steps_to_target"] == expected["steps_to_target"]
    assert summary["rng_seed"] == expected["rng_seed"]
    # The release recorded none under self-tuning.
    for name, value in (expected["hyperparameters"] or {}).items():
        assert summary["hyperparameters"][name] == pytest.approx(value, rel=1e-12)


def trial_files(folder):
    """Returns the content of every file in the trials' folders under `folder`."""
    trials = [summary.parent for summary in folder.rglob("summary.json")]
    assert trials
    return {path: path.read_bytes() for t in trials for path in t.rglob("*") if path.is_file()}
