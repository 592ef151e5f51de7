"""A result belongs to the code that ran: what is imported, recorded and refused."""

import json
import os
import shutil
import subprocess

import pytest

from algorithmic_efficiency.loading import registry
from tests.harness import Records, run, run_arguments, write_submission
from tests.study.support import study, study_arguments
from tests.support import ROOT, algoeff, python

# Each way of getting a value from a file: the submission's code, the file, and its content.
ROUTES = {
    "an import inside a function": ("from .values import VALUE", "mine/values.py", "VALUE = {}"),
    "a subfolder": ("from .deep.values import VALUE", "mine/deep/values.py", "VALUE = {}"),
    "a package beside the folder": ("from lib.values import VALUE", "lib/values.py", "VALUE = {}"),
    "an import by a computed name": (
        "import importlib; VALUE = importlib.import_module('lib.' + 'values').VALUE",
        "lib/values.py",
        "VALUE = {}",
    ),
    "an import that a library makes": (
        "import pkgutil; VALUE = pkgutil.resolve_name('lib.values:VALUE')",
        "lib/values.py",
        "VALUE = {}",
    ),
    "a file that is read": (
        "VALUE = json.load(open(os.path.dirname(__file__) + '/values.json'))",
        "mine/values.json",
        "{}",
    ),
    "a file that a library reads": (
        "import numpy; VALUE = int(numpy.loadtxt(os.path.dirname(__file__) + '/values.txt'))",
        "mine/values.txt",
        "{}",
    ),
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def project(folder, code, file, content):
    """The submission gets VALUE only at its third step, and prints it."""
    write(folder / file, content.format(1))
    (folder / "mine").mkdir(exist_ok=True)
    write_submission(folder / "mine", f"if global_step >= 2: {code}; print('value', VALUE)")


def run_in(folder, *flags, status=0, env=None, **settings):
    arguments = run_arguments(folder, *flags, **{"submission_path": "mine", **settings})
    return python(*arguments, cwd=folder, status=status, env=env)


@pytest.mark.parametrize("route", ROUTES)
def test_an_edit_is_refused_with_its_file_and_the_copy_is_what_ran(tmp_path, route):
    code, file, content = ROUTES[route]
    project(tmp_path, code, file, content)
    assert "value 1" in run_in(tmp_path, max_global_steps=3).stdout
    (copy,) = (Records(tmp_path).folder / "source").rglob(os.path.basename(file))  # noqa: PTH119
    assert copy.read_text() == content.format(1)

    # With the same size and time, Python would take its cached bytecode for current.
    before = (tmp_path / file).stat()
    write(tmp_path / file, content.format(2))
    os.utime(tmp_path / file, ns=(before.st_atime_ns, before.st_mtime_ns))
    refusal = run_in(tmp_path, "--resume_last_run", max_global_steps=4, status=2).stderr
    assert f"{file.removeprefix('mine/')} was " in refusal and "--experiment_name" in refusal
    assert "value 2" in run_in(tmp_path, max_global_steps=3, experiment_name="new").stdout

    shutil.copy(copy, tmp_path / file)
    assert "value 1" in run_in(tmp_path, "--resume_last_run", max_global_steps=4).stdout


def test_a_project_may_move_and_files_that_did_not_run_may_change(tmp_path):
    project(tmp_path / "a", *ROUTES["a package beside the folder"])
    log = "\nopen(os.path.dirname(__file__) + '/log', 'a').write('x')"
    path = tmp_path / "a" / "mine" / "submission.py"
    path.write_text(path.read_text() + log + "\nopen(os.path.dirname(__file__) + '/log').read()")
    run_in(tmp_path / "a", max_global_steps=3)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    write(moved / "mine" / "unused.py", "raise SystemExit")
    run_in(moved, "--resume_last_run", max_global_steps=4)
    # Now only the import shows that the module is another.
    write(moved / "lib" / "values.py", "VALUE = 2")
    done = run_in(moved, "--resume_last_run", max_global_steps=5, status=2)
    assert "lib/values.py was " in done.stderr and "value 2" not in done.stdout


@pytest.mark.parametrize("is_link", [False, True])
def test_an_import_that_leads_to_another_file_is_refused(tmp_path, is_link):
    project(tmp_path, "from values import VALUE", "values.py", "VALUE = {}")
    write(tmp_path / "other.py", "VALUE = 2")
    own = tmp_path / "mine" / "values.py"
    if is_link:
        own.symlink_to(tmp_path / "values.py")
    assert "value 1" in run_in(tmp_path, max_global_steps=3).stdout
    own.unlink(missing_ok=True)
    own.symlink_to(tmp_path / "other.py") if is_link else write(own, "VALUE = 2")
    done = run_in(tmp_path, "--resume_last_run", max_global_steps=4, status=2)
    assert "values.py was " in done.stderr and "value 2" not in done.stdout


def test_files_that_it_writes_may_change_but_a_new_optional_one_is_refused(tmp_path):
    extra = """
    import pathlib
    HERE = pathlib.Path(__file__).parent
    def read(name):
        return (HERE / name).read_text() if (HERE / name).exists() else ""
    read("local.json")
    (HERE / "history").write_text(read("history") + "x")
    """
    step = '(HERE / "new").write_text(str(global_step)); (HERE / "new").replace(HERE / "cache")'
    (tmp_path / "mine").mkdir()
    write_submission(tmp_path / "mine", f'{step}; read("cache")', extra=extra)
    for steps in (2, 3, 4):
        run_in(tmp_path, "--resume_last_run", max_global_steps=steps)
    assert (tmp_path / "mine" / "history").read_text() == "xxx"
    write(tmp_path / "mine" / "local.json", "{}")
    refusal = run_in(tmp_path, "--resume_last_run", max_global_steps=5, status=2).stderr
    assert "file local.json is new" in refusal


@pytest.mark.slow
@pytest.mark.end_to_end
def test_a_trial_that_is_refused_in_a_study_is_unfinished_and_no_miss(tmp_path):
    project(tmp_path, "from values import VALUE", "values.py", "VALUE = {}")
    options = {"submissions": "mine", "validation_target": 0.99, "workload_options": "step_hint=4"}
    algoeff(*study_arguments(tmp_path, "--nosmoke_test", **options), cwd=tmp_path)
    write(tmp_path / "mine" / "values.py", "VALUE = 2")
    more = study_arguments(tmp_path, "--nosmoke_test", num_studies=3, **options)
    done = algoeff(*more, cwd=tmp_path, status=1)
    assert "unfinished (0 of 3 hit" in done.stdout and "values.py was " in done.stderr
    assert "refused, since its code had changed" in done.stderr and "crashed" not in done.output


def test_a_linked_submission_says_where_its_modules_come_from(tmp_path):
    project(tmp_path, *ROUTES["an import inside a function"])
    write(tmp_path / "variant" / "values.py", "VALUE = 2")
    (tmp_path / "variant" / "submission.py").symlink_to(tmp_path / "mine" / "submission.py")
    done = run_in(tmp_path, submission_path="variant", max_global_steps=3)
    assert "value 1" in done.stdout and f"modules come from {tmp_path / 'mine'}" in done.stderr


def test_a_package_is_known_by_its_version(tmp_path):
    site = tmp_path / "site-packages"
    write(site / "fancy.py", "VALUE = 1")
    write(site / "fancy_optim-1.0.dist-info" / "top_level.txt", "fancy")
    metadata = site / "fancy_optim-1.0.dist-info" / "METADATA"
    write(metadata, "Name: fancy-optim\nVersion: 1.0\n")
    (tmp_path / "mine").mkdir()
    write_submission(tmp_path / "mine", "import fancy")
    before = f"import sys; sys.path.append({str(site)!r})"
    run_in(tmp_path, max_global_steps=1, before=before)
    write(metadata, "Name: fancy-optim\nVersion: 1.1\n")
    refusal = run_in(tmp_path, "--resume_last_run", before=before, status=2).stderr
    assert "fancy-optim was 1.0, and is now 1.1" in refusal
    assert "pip install fancy-optim==1.0" in refusal


def test_a_workloads_subfolder_counts(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "spirals", tmp_path / "spirals")
    write(folder / "parts" / "sizes.py", "EXTRA = 0")
    with (folder / "pytorch_model.py").open("a") as file:
        file.write("from .parts import sizes\n")
    run(tmp_path, workload=folder, max_global_steps=1)
    write(folder / "parts" / "sizes.py", "EXTRA = 1")
    refusal = run(tmp_path, "--resume_last_run", workload=folder, status=2).stderr
    assert "the workload's file parts/sizes.py was " in refusal


def test_the_budget_and_compilation_are_part_of_a_trial(tmp_path):
    def targets(steps):
        goal = {"budget_steps": steps, "step_hint": 9, "eval_period_steps": 2}
        write(tmp_path / "goal.json", json.dumps({"workloads": {"mnist_mini": goal}}))
        return tmp_path / "goal.json"

    run(tmp_path, workload_targets=targets(2))
    flags = "--resume_last_run", "--torch_compile"
    refusal = run(tmp_path, *flags, workload_targets=targets(4), status=2).stderr
    assert "the budget in steps was 2, and is now 4" in refusal
    assert "--torch_compile was False, and is now True" in refusal


def test_the_working_folder_shadows_nothing_in_any_way_of_starting(tmp_path):
    (tmp_path / "mine").mkdir()
    write_submission(tmp_path / "mine", "assert optimizer.OWN", extra="import optimizer")
    write(tmp_path / "mine" / "optimizer.py", "OWN = True")
    write(tmp_path / "optimizer.py", "OWN = False")
    for name in ("fractions", "csv", "pathlib"):
        write(tmp_path / f"{name}.py", "raise ImportError('shadowed')")
    flags = run_arguments(tmp_path, submission_path="mine", max_global_steps=1)[1:]
    algoeff("run", *flags, cwd=tmp_path, fresh=True)
    notebook = """
import optimizer
from algorithmic_efficiency import api
api.run(submission_path="mine", workload="mnist_mini", framework="pytorch", tuning_ruleset="self",
        max_global_steps=1, experiment_dir=".", experiment_name="api")
import optimizer as again
assert again is optimizer and not optimizer.OWN
"""
    python("-c", notebook, cwd=tmp_path, framework="pytorch")


def test_a_study_runs_the_submissions_own_files_and_refuses_an_edit_before_any_trial(tmp_path):
    project(tmp_path, "from optimizer import VALUE", "mine/optimizer.py", "VALUE = {}")
    write(tmp_path / "optimizer.py", "VALUE = 9")
    settings = {"submissions": "mine", "max_global_steps": 3}
    done = algoeff(*study_arguments(tmp_path, "--nosmoke_test", **settings), cwd=tmp_path)
    assert "value 1" in next(tmp_path.rglob("trial_1.log")).read_text()
    assert "ignores the 16 from get_batch_size" in done.stderr
    write(tmp_path / "mine" / "optimizer.py", "VALUE = 2")
    arguments = study_arguments(tmp_path, num_studies=2, **settings)
    refusal = algoeff(*arguments, cwd=tmp_path, status=2).stderr
    assert "file optimizer.py was " in refusal and "NEW_NAME=PATH" in refusal
    assert not (tmp_path / "race" / "mine" / "study_1").exists()


def test_the_users_commit_is_recorded(tmp_path):
    path = write_submission(tmp_path)
    git = ["git", "-C", tmp_path, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    path.write_text(path.read_text() + "# edited")
    run(tmp_path, submission_path=path, max_global_steps=1)
    facts = Records(tmp_path).json("meta_data_0.json")
    assert (facts["submission_git_commit_hash"], facts["submission_git_is_dirty"]) == (commit, True)


def test_every_algorithm_that_we_ship_is_known_by_its_revision():
    assert sorted(registry.bundled_algorithms()) == sorted(registry.algorithms())


@pytest.mark.parametrize(
    ("space", "trials", "words"),
    [
        ([{"learning_rate": rate} for rate in (1e-3, 2e-3, 3e-3)], 2, "3 points, but only 2"),
        ({"learning_rate": {"feasible_points": [1e-3, 2e-3]}}, 3, "the same point to more than"),
    ],
)
def test_points_that_are_dropped_or_repeated_are_named(tmp_path, space, trials, words):
    write(tmp_path / "space.json", json.dumps(space))
    settings = {"tuning_ruleset": "external", "tuning_search_space": tmp_path / "space.json"}
    settings |= {"num_tuning_trials": trials, "max_global_steps": 1}
    assert words in run(tmp_path, **settings).stderr

    path = write_submission(tmp_path)
    # The plan comes before the missing data is noticed.
    settings |= {"workloads": "ogbg", "data_dir": tmp_path / "none", "validation_target": None}
    done = study(tmp_path, "--dry_run", submissions=f"adamw,mine={path}", status=2, **settings)
    assert words in done.stderr and "does not apply to adamw" in done.stderr
    assert f"Search space of mine: {tmp_path / 'space.json'}" in done.stdout
    assert "adamw/tuning_search_space.json" in done.stdout
