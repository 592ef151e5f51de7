"""Code that users copied from the release still runs.

test_trials.py also covers the templates, the spirals and the two define_submission examples.
"""

import pytest

from tests.harness import Records, run, run_arguments, torchrun
from tests.released import commands
from tests.released.samples import EXPECTED, TOLERANCE, WIDE_TOLERANCE, unpack
from tests.support import algoeff, python

QUICK_IN_JAX = ("adamw", "muon", "sam")
COPIES = [
    pytest.param(
        name, fw, marks=[] if fw == "pytorch" or name in QUICK_IN_JAX else [pytest.mark.slow]
    )
    for name in commands.ALGORITHMS
    for fw in commands.FRAMEWORKS
]
SMALL = {"workload_options": "width=8,step_hint=100", "max_global_steps": 40}


@pytest.fixture(autouse=True)
def samples(tmp_path):
    unpack(tmp_path, "code", "data")


def assert_learned(folder):
    losses = Records(folder).column("validation/loss")
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(("algorithm", "framework"), COPIES)
def test_a_copy_of_a_bundled_algorithm_trains_as_it_did(tmp_path, algorithm, framework):
    name = f"{algorithm}_{framework}"
    algoeff(*commands.trial(name, 20), f"--submission_path=copies/{algorithm}", cwd=tmp_path)
    expected = EXPECTED["trials"][f"{name}/spirals_{framework}/trial_1"]["losses"][:3]
    losses = Records(tmp_path / "trials", name=name).column("validation/loss")
    # SOAP's first eigenvectors are of a singular matrix, so rounding decides some of them.
    tolerance = WIDE_TOLERANCE if algorithm == "soap" else TOLERANCE
    assert losses == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("framework", commands.FRAMEWORKS)
def test_a_copy_of_a_bundled_workload_trains_a_tuned_template(tmp_path, framework):
    run(
        tmp_path,
        workload=f"{tmp_path / 'my_digits'}:digits_mini",
        submission_path=tmp_path / "templates" / framework,
        framework=framework,
        tuning_ruleset="external",
        **SMALL,
    )
    assert_learned(tmp_path)


def test_the_pipeline_example_trains_on_two_ranks(tmp_path):
    example = tmp_path / "examples" / "pipeline_stages.py"
    arguments = run_arguments(tmp_path, submission_path=example, eval_period_steps=20, **SMALL)
    python(*torchrun(2), *arguments)
    assert_learned(tmp_path)
