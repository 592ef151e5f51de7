"""Loading a submission: its own files by any name, both package names, and its layout."""

import textwrap

import pytest

from tests.harness import run, write_submission
from tests.support import python

LOAD = """
import logging, pathlib, sys
from algorithmic_efficiency.loading import submission
logging.basicConfig(level=logging.INFO)
loaded = submission.load(pathlib.Path(sys.argv[1]))
print(loaded.jax_layout, loaded.source_hash, *{"jax", "torch"} & set(sys.modules))
"""


def load(folder, extra, files=(), status=0):
    for name, source in {"submission.py": "", **dict(files)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))
    return python("-c", LOAD, write_submission(folder, extra=extra), status=status)


def test_both_package_names_are_the_same_modules_and_load_no_framework(tmp_path):
    extra = """
    import algoperf.spec, algorithmic_efficiency, importlib
    for name in ("spec", "halton", "param_utils", "random_utils"):
        ours = importlib.import_module(f"algorithmic_efficiency.{name}")
        assert importlib.import_module(f"algoperf.{name}") is ours is getattr(algoperf, name)
    assert algoperf is algorithmic_efficiency
    """
    assert len(load(tmp_path, extra).stdout.split()) == 2


@pytest.mark.parametrize(
    "statement",
    [
        "from .parts import rule",
        "from . import rule",
        "from submissions.self_tuning.entry.parts import rule",
        "import gone.Team_1.external_tuning.entry.parts.rule as rule",
        "from gone.entry import parts; rule = parts.rule",
        "from entry.entry.parts import rule",
        "import rule",
        "def late():\n    import rule\n    return rule\nrule = late()",
    ],
)
def test_every_name_of_a_file_is_one_module(tmp_path, statement):
    files = {
        "__init__.py": "from .parts import rule",
        # These two import each other by names that are gone.
        "parts/rule.py": "import other\nVALUE = 7",
        "more/other.py": "import old.entry.parts.rule as rule\ndef value(): return rule.VALUE",
    }
    extra = f"{statement}\nfrom .parts import rule as same\n"
    extra += "assert rule is same and rule.other.value() == 7"
    load(tmp_path / "entry", extra, files)


def test_a_layout_that_still_exists_gives_the_same_module(tmp_path):
    extra = """
    from repository.self_tuning.entry import rule
    from . import rule as same
    assert rule is same
    """
    load(tmp_path / "repository" / "self_tuning" / "entry", extra, {"rule.py": ""})


def test_a_second_submission_gets_its_own_files(tmp_path):
    paths = []
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "rule.py").write_text(f"print({name!r})")
        paths.append(write_submission(tmp_path / name, extra="import rule"))
    again = LOAD + "submission.load(pathlib.Path(sys.argv[2]))"
    assert python("-c", again, *paths).stdout.split()[::3] == ["a", "b"]


def test_files_above_the_folder_are_found_from_any_working_directory(tmp_path):
    files = {"../../common/warmup.py": "STEPS = 3"}
    extra = "from reference_algorithms.common.warmup import STEPS"
    load(tmp_path / "reference_algorithms" / "baselines" / "adam", extra, files)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("import rule", "which could be"),
        ("import gone.entry.absent", "No module named 'gone'"),
        ("from algoperf import absent", "cannot import name 'absent'"),
        ("import algoperf.absent", "No module named 'algoperf.absent'"),
    ],
)
def test_nothing_is_guessed(tmp_path, extra, message):
    files = {"a/rule.py": "", "b/rule.py": ""}
    assert message in load(tmp_path / "entry", extra, files, status=1).stderr


def test_the_hash_covers_imported_files_wherever_the_folder_is(tmp_path):
    def hash_of(place, used, unused):
        files = {"parts/used.py": used, "parts/unused.py": unused}
        return load(tmp_path / place / "entry", "import gone.entry.parts.used", files).stdout

    assert hash_of("a", "1", "1") == hash_of("site-packages", "1", "2") != hash_of("b", "2", "1")


# In functions that never run, so that no framework has to load.
PMAP = "def step():\n    import functools, jax\n    functools.partial(jax.pmap, axis_name='batch')"
UPDATE = "\ndef update_params(**arguments): pass"


@pytest.mark.parametrize(
    ("extra", "helper", "layout"),
    [
        (PMAP, "", "pmap"),
        ("def step():\n    from jax import jit, pmap as each", "", "pmap"),
        ("def step():\n    import jax as j\n    j.jit(j.pmap(step))", "", "pmap"),
        ("def step():\n    import jax\n    'jax.pmap'; pmap = jax.local_device_count", "", "jit"),
        ("from .helper import update_params", PMAP + UPDATE, "pmap"),
        ("from .helper import step", PMAP, "pmap"),
        ("from . import helper\ndef f():\n    from jax.sharding import Mesh", PMAP, "jit"),
        ("", PMAP, "jit"),
    ],
)
def test_the_layout_is_read_from_the_source(tmp_path, extra, helper, layout):
    assert load(tmp_path, extra, {"helper.py": helper}).stdout.split()[0] == layout


@pytest.mark.slow
def test_a_missing_extra_is_one_line(tmp_path):
    path = write_submission(tmp_path, extra="import jraph")
    hide = "import sys; sys.modules['jraph'] = None"
    done = run(tmp_path, submission_path=path, framework="jax", before=hide, status=2)
    (line,) = done.stderr.splitlines()
    assert "needs jraph. Run: pip install" in line and "[compat]" in line
