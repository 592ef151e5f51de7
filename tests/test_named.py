"""Optimizers that are named as MODULE:NAME, and the framework that follows from submissions."""

import json

import pytest

from algorithmic_efficiency import api
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import finding, frameworks, importer
from tests.harness import Records, run, run_ranks, saved_weights
from tests.support import ROOT, algoeff, python

MINE = """
import torch

class Mine(torch.optim.SGD):
    def __init__(self, params, lr=0.01, momentum=0.5):
        super().__init__(params, lr, momentum)
"""
SHORT = {"eval_splits": "validation", "eval_period_steps": 2, "tuning_ruleset": None}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder with optimizers in files and in packages."""
    # The folder of a submission that an earlier test loaded would come first on the import path.
    importer.uninstall()
    files = {
        "mine.py": MINE,
        "both/__init__.py": "from .a import A\nfrom .b import b",
        "both/a.py": "import torch\nclass A: ...",
        "both/b.py": "import jax\ndef b(): ...",
        "only/jax_submission.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("submissions", "framework"),
    [
        ("torch.optim:RAdam", "pytorch"),
        ("adamw optax.contrib:muon", "jax"),
        ("schedulefree:AdamWScheduleFree", "pytorch"),
        ("mine.py:Mine lion", "pytorch"),
        ("mine:Mine", "pytorch"),
        ("both:A", "pytorch"),
        ("both:b", "jax"),
        ("only adamw", "jax"),
        ("{root}/examples/schedulefree_adamw.py", "pytorch"),
        ("{root}/examples/optax_adabelief.py", "jax"),
    ],
)
def test_the_framework_follows_from_any_submission(project, submissions, framework):
    given = [text.format(root=ROOT) for text in submissions.split()]
    assert frameworks.choose("auto", given) == framework


@pytest.mark.parametrize(
    ("flag", "submissions", "words"),
    [
        ("auto", "adamw lion", "Missing --framework"),
        ("auto", "both:C", "Missing --framework"),
        ("auto", "optax:lion adamw mine.py:Mine", "optax:lion for jax and mine.py:Mine for pyt"),
        ("jax", "torch.optim:Adam", "written for pytorch, but --framework is jax"),
        ("auto", "torch.optm:Adam", "Did you mean 'optim'"),
        ("auto", "optx:lion", "Did you mean 'optax'"),
        ("auto", "absent_package.optim:Lion", "Run: pip install absent_package$"),
        ("auto", "yours.py:Mine", "yours.py is missing"),
        ("auto", "torch.optim.Adam", "MODULE:NAME"),
    ],
)
def test_mistakes_that_need_no_import(project, flag, submissions, words):
    with pytest.raises(InputError, match=words):
        frameworks.choose(flag, submissions.split())


def test_default_names_keep_namesakes_apart(project):
    given = ("torch.optim:Adam", "optax:adam", "mine.py:Mine")
    names = [finding.name_of(finding.find_source(text, "pytorch")) for text in given]
    assert names == ["torch.optim.Adam", "optax.adam", "mine.Mine"]


def test_a_run_needs_only_the_name(tmp_path):
    settings = {"submission_path": "torch.optim:RAdam", "max_global_steps": 2, **SHORT}
    run(tmp_path, framework=None, **settings)
    summary = Records(tmp_path).summary
    assert summary["identity"]["framework"] == "pytorch"
    assert (summary["point"], summary["hyperparameters"]["beta2"]) == ({}, 0.999)
    typo = run(tmp_path / "b", status=2, **settings | {"submission_path": "torch.optim:radam"})
    assert "Did you mean 'RAdam'?" in typo.output


def test_the_version_of_its_package_is_recorded(tmp_path):
    run(tmp_path, submission_path="schedulefree:SGDScheduleFree", max_global_steps=1, **SHORT)
    assert {one["name"] for one in Records(tmp_path).summary["dependencies"]} == {
        "torch",
        "schedulefree",
    }


@pytest.mark.parametrize(
    ("home", "words"), [("mine.py", "the submission's source hash"), ("mine", "module mine.py was")]
)
def test_an_edited_class_is_not_resumed(project, home, words):
    def launch(steps, status=0):
        flags = [f"--submission_path={home}:Mine", "--workload=mnist_mini", "--resume_last_run"]
        flags += ["--experiment_dir=runs", "--experiment_name=test", f"--max_global_steps={steps}"]
        return algoeff("run", *flags, cwd=project, framework="pytorch", status=status).output

    launch(1)
    (copy,) = Records(project / "runs").folder.glob("source/*/mine.py")
    assert copy.read_text() == MINE
    (project / "mine.py").write_text(MINE.replace("0.5", "0.6"))
    assert words in launch(2, status=2)


def test_planning_a_study_imports_no_framework(tmp_path):
    code = """if True:
        import sys
        from algorithmic_efficiency.config.study import StudyConfig
        from algorithmic_efficiency.study.plan import make_plan, shared_options
        given = ["adamw", "sf=schedulefree:AdamWScheduleFree", "torch.optim:Adam"]
        config = StudyConfig(submissions=given, workloads="mnist_mini", experiment_dir="unused")
        plan = make_plan(shared_options(config), given, config.workloads, 1)
        print(plan.shared.framework, *(f"{c.name} {c.trials_per_study}" for c in plan.competitors))
        assert not {"torch", "jax", "schedulefree"} & {*sys.modules}
    """
    assert python("-c", code, cwd=tmp_path).stdout == "pytorch adamw 5 sf 1 torch.optim.Adam 1\n"


@pytest.mark.slow
@pytest.mark.end_to_end
def test_a_study_of_classes_and_names(project):
    import torch

    class Local(torch.optim.SGD):
        def __init__(self, params, lr=0.01, momentum=0.5):
            super().__init__(params, lr, momentum)

    results = api.study(
        submissions=[torch.optim.RAdam, Local, "same=mine.py:Mine"],
        workloads=["mnist_mini"],
        num_studies=1,
        max_global_steps=3,
        experiment_dir="runs",
        quiet=True,
    )
    trials = results.trials.set_index("submission")
    assert trials["learning_rate"].to_dict() == {
        "Local": 0.01,
        "same": 0.01,
        "torch.optim.RAdam": 0.001,
    }
    losses = trials["validation/loss"]
    assert losses["Local"] == losses["same"] != losses["torch.optim.RAdam"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch.optim:Muon", "optax.contrib:muon"])
def test_two_ranks_resume_exactly(tmp_path, name):
    settings = {"submission_path": name, "framework": None, **SHORT}
    run_ranks(2, tmp_path / "a", max_global_steps=6, **settings)
    for steps in (2, 6):
        run_ranks(2, tmp_path / "b", "--resume_last_run", max_global_steps=steps, **settings)
    assert saved_weights(Records(tmp_path / "a")) == saved_weights(Records(tmp_path / "b"))


@pytest.mark.slow
def test_check(project):
    (project / "point.json").write_text(json.dumps([{"momentum": 0.9}]))
    flags = "--submission_path=mine.py:Mine", "--tuning_search_space=point.json"
    assert "No findings" in algoeff("check", *flags, cwd=project).output
    assert "No findings" in algoeff("check", "--submission_path=optax:lion").output
    assert "'lion'?" in algoeff("check", "--submission_path=optax:loin", status=2).output


@pytest.mark.slow
def test_calibrate(tmp_path):
    targets = api.calibrate(
        workload="mnist_mini",
        baselines=["torch.optim:Adam"],
        steps=40,
        num_seeds=2,
        experiment_dir=tmp_path,
        quiet=True,
    )
    record = json.loads(targets.read_text())["workloads"]["mnist_mini"]["calibration"]
    assert (record["framework"], record["baselines"]) == ("pytorch", ["torch.optim.Adam"])
