"""A user's workload folder, named by its path, runs as a bundled one does."""

import shutil

import numpy as np
import pytest

from algorithmic_efficiency.spec import ForwardPassMode
from tests.harness import FRAMEWORKS, Records, key, make_workload, run
from tests.support import ROOT, algoeff

EXAMPLE = ROOT / "examples" / "spirals"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "my workload", ignore=lambda *_: ["__pycache__"])


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_it_reaches_its_target_and_is_scored(tmp_path, folder, framework):
    (other,) = set(FRAMEWORKS) - {framework}
    (folder / f"{other}_model.py").unlink()
    run(tmp_path, workload=folder, framework=framework)
    records = Records(tmp_path)
    assert records.folder.parent.name == f"spirals_{framework}"
    assert records.summary["status"] == "reached"
    assert not records.json("meta_data_0.json")["official"]
    flags = f"--submission_directory={tmp_path}/test", f"--output_dir={tmp_path}/scores"
    scored = algoeff("score", *flags, "--noreport", "--score_on=steps").stdout
    assert "spirals" in scored and str(records.summary["steps_to_target"]) in scored
    refused = run(tmp_path, workload=folder, framework=other, status=2)
    assert f"no {other}_model.py" in refused.stderr


def test_changed_code_or_data_is_noticed(tmp_path, folder):
    run(tmp_path, workload=f"{folder}:spirals", max_global_steps=1)
    edit(folder / "prepare.py", '"validation": 500', '"validation": 77')
    refused = run(tmp_path, "--resume_last_run", workload=folder, status=2)
    assert "the workload's source hash was" in refused.stderr
    run(tmp_path, "--overwrite", workload=folder, max_global_steps=1)
    assert Records(tmp_path).column("validation/num_examples") == [77]


def test_batch_norm_statistics_change_only_when_asked(folder):
    with_norm = """
        points = nn.BatchNorm(use_running_average=use_running_average, momentum=0.5)(points)
        for _ in range(2):"""
    edit(folder / "jax_model.py", "\n        for _ in range(2):", with_norm)
    edit(folder / "jax_model.py", "dropout_rate: float", "dropout_rate, use_running_average=True")
    edit(folder / "pytorch_model.py", "self.first(points)", "self.first(self.bn(points))")
    edit(
        folder / "pytorch_model.py",
        "self.head = ",
        "self.bn = nn.BatchNorm1d(2)\n        self.head = ",
    )
    for framework in FRAMEWORKS:
        workload = make_workload(str(folder), framework)
        params, state = workload.init_model_fn(key(workload))
        batch = workload.place(workload.pipeline.assemble("train", np.arange(8), 8))
        evaluated = [workload.backend.to_host(workload.eval_outputs(params, state, batch))]
        for update in (False, True):
            logits, state = workload.model_fn(
                params,
                batch,
                state,
                ForwardPassMode.TRAIN,
                key(workload),
                update,
                use_running_average_bn=False,
            )
            assert not np.allclose(workload.backend.to_host(logits), evaluated[0])
            evaluated.append(workload.backend.to_host(workload.eval_outputs(params, state, batch)))
        assert np.array_equal(*evaluated[:2]) and not np.allclose(*evaluated[1:])


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("__init__.py", "SPECS", "SPEC", "must define SPECS"),
        ("__init__.py", 'name="spirals"', 'name="wmt"', "another name"),
        ("__init__.py", 'name="spirals"', 'name="../up"', "letters, digits"),
        ("__init__.py", '"accuracy"', '"mse"', 'better="higher" or'),
        ("__init__.py", "custom_goal=", "train_mean=", "no custom_goal"),
        ("prepare.py", '"validation": 500, ', "", "has no validation split"),
        ("prepare.py", '/targets", arms', '/targets", arms[1:]', "4000 inputs and 3999 targets"),
    ],
)
def test_a_mistake_in_it_is_named(tmp_path, folder, file, old, new, message):
    edit(folder / file, old, new)
    assert message in run(tmp_path, workload=folder, status=2).stderr
