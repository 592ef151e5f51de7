"""A defined workload works with every command, from a file and from a notebook."""

import json
import shutil

import numpy as np
import pytest
import torch

from algorithmic_efficiency import api
from algorithmic_efficiency.loading import registry
from tests.defined.support import X, define
from tests.harness import FRAMEWORKS, Records, run, run_ranks, saved_weights
from tests.support import ROOT, algoeff, python

slow = pytest.mark.slow

# Batch norm, dropout, a float option, unseeded data, augmentation, and a metric whose name
# suggests the wrong direction.
MODELS = {
    "pytorch": """
from torch import nn

def net(width=16, rate=0.2):
    layers = nn.Linear(4, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(rate)
    model = nn.Sequential(*layers, nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 3))
    model.unused = nn.Parameter(model[0].bias.detach().clone())
    return model
""",
    "jax": """
import flax.linen as nn

class net(nn.Module):
    width: int = 16
    rate: float = 0.2

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.BatchNorm(not train, momentum=0.9)(nn.Dense(self.width)(x)))
        x = nn.Dropout(self.rate, deterministic=not train)(x)
        return nn.Dense(3)(nn.relu(nn.Dense(self.width)(x)))
""",
}
REST = """
import numpy as np
from algorithmic_efficiency import api

x = np.random.randn(300, 4)
y = x[:, :3].argmax(1)

class Noisy:
    def __len__(self):
        return 200

    def __getitem__(self, index):
        return x[index] + 0.1 * np.random.randn(4), y[index]

workload = api.define_workload(
    net, train=Noisy(), validation=(x[199:], y[199:]), loss="cross_entropy",
    metrics={"Miss_score": lambda outputs, targets: outputs.argmax(1) != targets},
    metric="Miss_score", better="lower", batch_size=16, steps=200, eval_period=10,
)
"""


def write(folder, framework="pytorch"):
    (path := folder / "my model.py").write_text(MODELS[framework] + REST)
    return path


@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=slow)])
def test_a_file_trains_resumes_and_is_scored_in_its_own_direction(tmp_path, framework):
    path = write(tmp_path, framework)
    settings = {"workload": path, "framework": framework, "validation_target": 0.2}
    settings |= {"workload_options": "width=24,rate=0.05"}
    run(tmp_path, **settings)
    run(tmp_path, experiment_name="broken", max_global_steps=10, **settings)
    run(tmp_path, "--resume_last_run", experiment_name="broken", **settings)
    records = Records(tmp_path)
    assert saved_weights(records) == saved_weights(Records(tmp_path, name="broken"))
    misses = records.column("validation/Miss_score")
    assert records.summary["status"] == "reached" and misses[0] > 0.2 > misses[-1]
    assert np.allclose(misses, 1 - np.array(records.column("validation/accuracy")))
    assert records.json("meta_data_0.json")["workload.rate"] == 0.05

    shutil.rmtree(tmp_path / "broken")
    (trial,) = api.load_results(tmp_path / "test").trials.to_dict("records")
    assert trial["steps_to_target"] == records.summary["steps_to_target"] > 10
    flags = f"--submission_directory={tmp_path}/test", f"--output_dir={tmp_path}/scores"
    scored = algoeff("score", *flags, "--noreport", "--score_on=steps").output
    assert str(records.summary["steps_to_target"]) in scored and "best value" not in scored

    model = api.build_model(records.folder)
    outputs = model(torch.tensor(X)).detach() if framework == "pytorch" else model(X, False)
    assert np.mean(np.asarray(outputs).argmax(1) == X[:, :3].argmax(1)) > 0.6

    assert registry.workload_frameworks(str(path)) == (framework,)
    path.write_text(path.read_text().replace("0.1 *", "0.2 *"))
    assert "source hash was" in run(tmp_path, "--resume_last_run", status=2, **settings).stderr


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_new_writes_the_example(tmp_path, framework):
    flags = "--workload=mine.py", f"--framework={framework}"
    assert "--workload=mine.py" in algoeff("new", *flags, cwd=tmp_path).stdout
    example = (ROOT / "examples" / f"one_file_{framework}.py").read_text()
    assert (tmp_path / "mine.py").read_text() == example.replace('    name="teacher",\n', "")
    assert "already exists" in algoeff("new", *flags, cwd=tmp_path, status=2).stderr


def test_an_object_trains_in_this_process(tmp_path):
    options = {"submission_path": "adamw", "framework": "pytorch", "tuning_ruleset": "self"}
    options |= {"experiment_dir": tmp_path, "experiment_name": "test", "quiet": True}
    results = api.run(workload=define(steps=4), **options)
    assert list(results.trials["status"]) == ["finished"]
    folder = Records(tmp_path).folder
    assert list(api.load_model(folder)) == ["weight", "bias"]
    assert type(api.build_model(folder, workload=define(steps=4))) is torch.nn.Linear


def test_a_folder_needs_no_test_split_and_may_name_its_metric_freely(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "spirals", tmp_path / "spirals")
    edits = {
        "prepare.py": (', "test": 500', ""),
        "__init__.py": ('"accuracy", 0.95,', '"nll", 0.9, better="lower",'),
        "data.py": ("metrics.Classification()", "Nll()"),
    }
    for name, (old, new) in edits.items():
        (folder / name).write_text((folder / name).read_text().replace(old, new))
    with (folder / "data.py").open("a") as file:
        file.write("class Nll(metrics.Classification):\n")
        file.write("    def finalize(self, rows): return {'nll': rows['loss'].mean()}\n")
    run(tmp_path, workload=folder)
    records = Records(tmp_path)
    assert records.summary["status"] == "reached" and records.summary["steps_to_target"] > 1
    assert not any(name.startswith("test/") for name in records.rows()[0])


@slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_two_ranks_train_and_count_every_example_once(tmp_path, framework):
    path = write(tmp_path, framework)
    run_ranks(2, tmp_path, workload=path, framework=framework, max_global_steps=200)
    last = Records(tmp_path).rows()[-1]
    model, data = api.build_model(Records(tmp_path).folder), np.random.RandomState(0).randn(300, 4)
    inputs = data[199:].astype(np.float32)
    outputs = (
        model(torch.tensor(inputs)).detach() if framework == "pytorch" else model(inputs, False)
    )
    accuracy = np.mean(np.asarray(outputs).argmax(1) == inputs[:, :3].argmax(1))
    assert last["validation/accuracy"] == pytest.approx(accuracy) and accuracy > 0.5


@slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("algorithm", registry.bundled_algorithms())
def test_every_bundled_algorithm_lowers_the_loss(tmp_path, framework, algorithm):
    settings = {"workload": write(tmp_path, framework), "framework": framework}
    run(tmp_path, "--nosave_checkpoints", submission_path=algorithm, **settings)
    losses = Records(tmp_path).column("validation/loss")
    assert losses[-1] < losses[0]


STUDY = """
import sys
from algorithmic_efficiency import api

results = api.study(
    submissions=["adamw", "nadamw"], workloads=[{workload}], framework="{framework}", num_studies=1,
    tuning_ruleset="self", validation_target=0.3, score_on="steps", experiment_dir="study",
)
print(list(results.trials["status"]), {{"torch", "jax"}} & set(sys.modules))
"""


@slow
@pytest.mark.end_to_end
def test_a_study_of_a_file_imports_no_framework_and_refuses_unseeded_data(tmp_path):
    path = write(tmp_path)
    code = STUDY.format(workload=repr(path.name), framework="pytorch")
    assert "['reached', 'reached'] set()" in python("-c", code, cwd=tmp_path, fresh=True).stdout
    assert "Miss_score &lt;= 0.3" in (tmp_path / "study" / "scores" / "report.html").read_text()

    shutil.rmtree(tmp_path / "study")
    unseeded = "np.random.default_rng().normal(size=(300, 4))"
    path.write_text(path.read_text().replace("np.random.randn(300, 4)", unseeded))
    refused = python("-c", code, cwd=tmp_path, fresh=True, status=1)
    assert "gives other data each time" in refused.stderr


@slow
@pytest.mark.parametrize(
    "framework", [pytest.param("pytorch", marks=pytest.mark.end_to_end), "jax"]
)
def test_an_object_reaches_a_studys_trials_and_is_recognised_in_another_session(
    tmp_path, framework
):
    code = "import numpy; numpy.random.seed(0)\n" + MODELS[framework] + REST
    code += STUDY.format(workload="workload", framework=framework)
    for _ in range(2):
        assert "['reached', 'reached']" in python("-c", code, cwd=tmp_path, fresh=True).stdout
        (summary,) = (tmp_path / "study" / "adamw").rglob("summary.json")
        assert json.loads(summary.read_text())["launches"] == 1
    assert api.build_model(summary.parent) is not None
    refused = python(
        "-c",
        code.replace("ReLU", "GELU").replace("relu", "gelu"),
        cwd=tmp_path,
        fresh=True,
        status=1,
    )
    assert "the workload's source hash was" in refused.stderr


@slow
def test_calibration_finds_a_target_that_a_run_can_use(tmp_path):
    path = write(tmp_path)
    targets = api.calibrate(
        workload=path,
        framework="pytorch",
        baselines=["adamw"],
        num_tuning_trials=2,
        num_seeds=2,
        experiment_dir=tmp_path / "calibration",
    )
    goal = json.loads(targets.read_text())["workloads"]["my_model"]
    assert goal["better"] == "lower" and 0 < goal["validation_target"] < 0.6
    run(tmp_path, workload=path, workload_targets=targets, max_global_steps=1)
    assert Records(tmp_path).summary["status"] == "unfinished"


@slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_other_commands_take_it(tmp_path, framework):
    flag = f"--workload={write(tmp_path, framework)}"
    assert "rate" in algoeff("list", flag).stdout
    for command in ("prepare", "verify"):
        assert "no data to prepare" in algoeff("data", command, flag, status=2).stderr
    missing = run(tmp_path, workload="absent.py", framework=None, status=2)
    assert "absent.py does not exist" in missing.stderr
    (other,) = set(FRAMEWORKS) - {framework}
    refused = run(tmp_path, flag, workload=None, framework=other, status=2)
    assert f"Pass --framework={framework}" in refused.stderr
    checked = algoeff("check", "--submission_path=adamw", flag).stdout
    assert f"{framework}, my_model" in checked and f"{other}, my_model" not in checked
