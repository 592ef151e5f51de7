"""What the check infers from a path, and the mistakes in flags that it refuses."""

import pytest

from algorithmic_efficiency.check import target
from algorithmic_efficiency.config.tools import CheckConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry
from tests.support import ROOT, algoeff, python


def inferred(path, framework=None, ruleset=None, space=None):
    options = {"tuning_ruleset": ruleset, "tuning_search_space": space}
    found = target.find(CheckConfig(submission_path=path, framework=framework, **options))
    return [(one.framework, one.source.name, one.point is not None) for one in found]


@pytest.mark.parametrize("name", registry.algorithms())
def test_a_bundled_algorithm_is_checked_in_both_frameworks(name):
    both = [("pytorch", "pytorch_submission.py", True), ("jax", "jax_submission.py", True)]
    assert inferred(name) == both
    assert inferred(name, "jax", "self") == [("jax", "jax_submission.py", False)]
    for one in both:
        assert inferred(registry.algorithms()[name] / one[1]) == [one]


@pytest.mark.parametrize(
    ("source", "framework"),
    [
        ("import torch", "pytorch"),
        ("import optax", "jax"),
        ("import jax, optax, torch", "pytorch"),
        ("from .neighbour import *", "jax"),
        ("import os, torch\ndef broken(:", "pytorch"),
        ((ROOT / "examples/schedulefree_adamw.py").read_text(), "pytorch"),
    ],
)
def test_the_framework_follows_from_the_source(tmp_path, source, framework):
    (tmp_path / "submission.py").write_text(source)
    (tmp_path / "neighbour.py").write_text("import jax")
    for path in (tmp_path, tmp_path / "submission.py"):
        assert inferred(path) == [(framework, "submission.py", False)]


@pytest.mark.parametrize("source", ["import math", "import jax, torch\njax.grad"])
def test_an_unclear_framework_is_asked_for(tmp_path, source):
    (tmp_path / "submission.py").write_text(source)
    with pytest.raises(InputError, match="Pass --framework"):
        inferred(tmp_path)
    assert inferred(tmp_path, "jax") == [("jax", "submission.py", False)]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "Missing --submission_path"),
        ("--submission_path=nadam", "Did you mean 'nadamw'?"),
        ("--submission_path=lion --workload=ogbg", "Did you mean 'ogbg_mini'?"),
        (
            "--submission_path=lion --tuning_ruleset=self --tuning_search_space=x",
            "allows no search space",
        ),
        ("--submission_path=lion --tuning_search_space=none.json", "Cannot read none.json"),
        (
            "--submission_path=examples/optax_adabelief.py --tuning_ruleset=external",
            "has no search space",
        ),
        ("--submission_path=examples/optax_adabelief.py --framework=pytorch", "written for jax"),
    ],
)
def test_a_mistake_in_the_flags(flags, words):
    assert words in algoeff("check", *flags.split(), status=2).output


def test_a_missing_framework_names_its_extra():
    code = (
        "import sys; sys.modules['torch'] = None; from algorithmic_efficiency.cli.main import main;"
        "sys.exit(main(['check', '--submission_path=lion', '--framework=pytorch']))"
    )
    assert "[pytorch]" in python("-c", code, status=2).output
