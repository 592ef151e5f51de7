"""Public names have their arguments documented, and every example in a docstring runs."""

import importlib
import inspect
from pathlib import Path

import pytest

from algorithmic_efficiency import api
from tests.support import ROOT, python

PACKAGE = "algorithmic_efficiency"
# Besides the Python API: what submissions and workloads are written with.
PUBLIC = {
    "backends.jax.workload": ["JaxClassifier", "JaxWorkload", "masked_loss"],
    "backends.pytorch.workload": ["PyTorchClassifier", "PyTorchWorkload", "masked_loss"],
    "compat.aliases": ["install"],
    "data.arrays": ["ArrayPipeline"],
    "data.parts": ["convert_parts"],
    "data.recipe": ["External", "generated"],
    "errors": ["DivergedError", "InputError"],
    "halton": ["generate_search"],
    "rules": ["Goal", "goal_in_steps"],
    "submissions.jax": ["define_submission"],
    "submissions.pytorch": ["define_submission"],
    "workload_spec": ["WorkloadSpec"],
    "api": [name for name in api.__all__ if inspect.isfunction(getattr(api, name))],
}

RUN_EXAMPLES = """
import doctest, importlib, os, sys, tempfile

runner = doctest.DocTestRunner()
for examples in doctest.DocTestFinder().find(importlib.import_module(sys.argv[1])):
    os.chdir(tempfile.mkdtemp(dir=sys.argv[2]))
    runner.run(examples)
failed, tried = runner.summarize()
sys.exit(failed > 0 or tried == 0)
"""


def modules_with_examples():
    for folder in (PACKAGE, "scoring", "submissions", "workloads"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            if ">>> " in path.read_text():
                name = ".".join(Path(PACKAGE, path.relative_to(ROOT)).with_suffix("").parts)
                yield name.replace(f"{PACKAGE}.{PACKAGE}", PACKAGE).removesuffix(".__init__")


@pytest.mark.parametrize("module", PUBLIC)
def test_public_names_have_their_arguments_and_an_example(module):
    for name in PUBLIC[module]:
        member = getattr(importlib.import_module(f"{PACKAGE}.{module}"), name)
        assert ">>> " in member.__doc__, name
        if inspect.isfunction(member) and inspect.signature(member).parameters:
            assert "Args:" in member.__doc__, name


@pytest.mark.slow
@pytest.mark.end_to_end
@pytest.mark.parametrize("module", list(modules_with_examples()))
def test_the_examples_in_the_docstrings_run(tmp_path, module):
    framework = "jax" if "jax" in module else "pytorch"
    python("-c", RUN_EXAMPLES, module, tmp_path, framework=framework, timeout=900)
