"""A bundled algorithm trains as its record says, until its REVISION is raised."""

import json

import numpy as np
import pytest

from tests.algorithms import revisions
from tests.algorithms.driver import ALGORITHMS, FRAMEWORKS
from tests.support import python

SETTINGS = [
    pytest.param("pytorch", [revisions.SELF_TUNING, *revisions.POINTS], id="pytorch"),
    pytest.param("jax", [revisions.SELF_TUNING], id="jax"),
    # JAX compiles anew for each point.
    pytest.param("jax", revisions.POINTS, id="jax_search_space", marks=pytest.mark.slow),
]


def remedy(algorithm):
    return (
        f"{algorithm} differs from the record of its revision {revisions.revision(algorithm)}. If "
        f"that is intended, raise REVISION in submissions/{algorithm}/__init__.py. To record a new "
        f"revision, run `python -m tests.algorithms.revisions {algorithm}`."
    )


def read_record(algorithm):
    path = revisions.record_path(algorithm)
    assert path.exists(), remedy(algorithm)
    return json.loads(path.read_text())


@pytest.mark.parametrize(("framework", "settings"), SETTINGS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_trajectory_is_that_of_the_revision(algorithm, framework, settings):
    record = read_record(algorithm)
    for setting in settings:
        hyperparameters, moved = revisions.measure(algorithm, framework, setting)
        # A new hyperparameter needs no new revision, if its default leaves the trajectory alone.
        for name, value in record[f"{setting}/hyperparameters"].items():
            # Points drawn on a log scale may differ in the last digit between machines.
            recorded = pytest.approx(value, rel=1e-12, abs=0) if type(value) is float else value
            assert hyperparameters[name] == recorded, remedy(algorithm)
        expected = record[f"{setting}/{framework}"]
        # About eight times the largest difference seen with the kernels of an older CPU.
        atol = 5e-6 + 2.5e-4 * np.abs(expected).max()
        np.testing.assert_allclose(
            moved, expected, rtol=0, atol=atol, equal_nan=False, err_msg=remedy(algorithm)
        )


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_batch_sizes_are_those_of_the_revision(algorithm, framework):
    recorded = read_record(algorithm)["batch_sizes"]
    assert recorded.items() <= revisions.batch_sizes(algorithm, framework).items(), remedy(
        algorithm
    )


def test_the_command_never_overwrites_a_record(tmp_path):
    path = revisions.record_path("lion", tmp_path)
    path.write_text("an earlier record")
    command = "-m", "tests.algorithms.revisions", f"--folder={tmp_path}", "adamw", "lion"
    assert "raise REVISION" in python(*command, status=2).stderr
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {path: "an earlier record"}
