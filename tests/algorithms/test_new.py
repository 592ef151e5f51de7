"""`algoeff new`, and the submissions that it writes."""

import ast
import json
import shlex
import sys
import types

import pytest

from algorithmic_efficiency import rules
from algorithmic_efficiency.cli.main import main
from algorithmic_efficiency.loading import submission
from algorithmic_efficiency.rules import search_space
from tests.algorithms import driver
from tests.support import algoeff

every_framework = pytest.mark.parametrize("framework", driver.FRAMEWORKS)


@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=pytest.mark.slow)])
def test_the_printed_command_trains(framework, tmp_path):
    folder = "it's $(my) idea"
    done = algoeff("new", f"--framework={framework}", f"--submission_path={folder}", cwd=tmp_path)
    commands = [shlex.split(line) for line in done.stdout.splitlines() if "algoeff run" in line]
    # One ruleset in each framework.
    command = commands[driver.FRAMEWORKS.index(framework)]
    short = "--max_global_steps=200", "--num_tuning_trials=1", "--rng_seed=1"
    algoeff(*command[1:], *short, cwd=tmp_path)
    (summary,) = tmp_path.glob("runs/*/*/trial_1/summary.json")
    assert json.loads(summary.read_text())["best_validation_value"] > 0.5


@every_framework
def test_it_is_the_bundled_adamw_with_only_official_imports(framework, tmp_path):
    path = tmp_path / "mine.py"
    assert main(["new", f"--framework={framework}", f"--submission_path={path}"]) == 0
    imported = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imported.update(f"{node.module}.{alias.name}" for alias in node.names)
    libraries = {*sys.stdlib_module_names, "torch", "jax", "optax"}
    official = {"spec", "pytorch_utils.pytorch_setup", "jax_sharding_utils"}
    others = {name for name in imported if name.partition(".")[0] not in libraries}
    assert others <= {f"algoperf.{name}" for name in official}

    module, bundled = submission.load(path), driver.submission("adamw", framework)
    for name in rules.version("2026").scored:
        assert module.get_batch_size(name) == bundled.get_batch_size(name)
    (point,) = search_space.SearchSpace.read(tmp_path / "tuning_search_space.json").first_points(1)
    point |= {"learning_rate": 0.05, "warmup_factor": 0.3}
    # The batch is split over the devices, and needs an axis for that.
    init, _ = driver.random_problem({"in": (3, 4), "out": (4,)}, 0)
    _, data = driver.random_problem({"inputs": (8, 3), "targets": (8,)}, 12, seed=1)
    ours, theirs, resumed = (
        driver.Run(each, driver.toys(framework).Normalised(init, 10), point)
        for each in (module, bundled, module)
    )
    for step in range(12):
        if step == 5:
            driver.through_checkpoint(ours, resumed, tmp_path / "trial")
        for run in (ours, theirs, resumed):
            run.step({name: rows[step] for name, rows in data.items()})
    driver.assert_close(ours.weights(), theirs.weights(), 5e-6)
    driver.assert_close(resumed.weights(), ours.weights(), 0)


@every_framework
def test_it_records_its_defaults_only_where_the_workload_can(framework, tmp_path):
    algoeff("new", f"--framework={framework}", f"--submission_path={tmp_path / 'mine.py'}")
    module = submission.load(tmp_path / "mine.py")
    workload = driver.toys(framework).Linear(driver.random_problem({"a": (2,)}, 0)[0], 10)
    run = driver.Run(module, workload, None)
    assert workload.recorded_hyperparameters["learning_rate"] == 0.002
    official = types.SimpleNamespace(step_hint=10)
    state = module.init_optimizer_state(official, run.params, run.model_state, None, driver.RNG)
    assert len(state) == 2


@pytest.mark.parametrize(
    ("existing", "flags", "message"),
    [
        ("my_submission/submission.py", [], "submission.py already exists"),
        ("my_submission/tuning_search_space.json", [], "tuning_search_space.json already exists"),
        ("my_submission", [], "my_submission already exists"),
        ("notes", ["--submission_path=notes/a/b"], "cannot be written"),
        ("notes", ["--submission_path="], "is empty"),
        ("notes", ["--framework=torch"], "Did you mean 'pytorch'"),
    ],
)
def test_a_refusal_changes_no_file(existing, flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / existing
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    assert main(["new", *flags]) == 2
    assert message in capsys.readouterr().err
    assert {f: f.read_text() for f in tmp_path.rglob("*") if f.is_file()} == {path: "mine"}
