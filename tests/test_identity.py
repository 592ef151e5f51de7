"""Comparing the identities of runs, across format versions."""

import json
import shutil

import pytest

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.results import identity, summary
from tests.support import ROOT

SAMPLE = ROOT / "tests" / "samples" / "trial_v1" / "mnist_mini_jax" / "trial_1"


def test_a_key_that_only_one_side_has_is_compared_too():
    assert identity.changes({}, {"batch_size": 8}) == [("the batch size", None, 8)]
    assert identity.changes({"batch_size": 8}, {}) == [("the batch size", 8, None)]
    assert not identity.changes({}, {"skip_evals": False})
    assert identity.changes({}, {"skip_evals": True})


def test_a_version_1_trial_is_held_to_keys_that_its_summary_lacked():
    then = summary.read(SAMPLE).identity
    assert then.keys() <= identity.Identity.__annotations__.keys()
    assert (then["ranks"], then["workload_options"]) == (1, ["step_hint=100", "width=2"])
    now = then | {"budget_steps": 200}
    assert identity.changes(then, now) == [("the budget in steps", 100, 200)]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format_version": 99}, "written by a newer release"),
        ({"status": "fine"}, r"\$\.status"),
        ({"trial": "one"}, r"\$\.trial"),
        ({"identity": {"the number of ranks": "two"}}, r"\$\.identity\.ranks"),
    ],
)
def test_a_damaged_summary_is_refused_with_the_field(tmp_path, changes, words):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "summary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=words):
        summary.read(tmp_path)
