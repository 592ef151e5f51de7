"""The weights that come out of a trial are those that it evaluated."""

import json
import os
import random
import shutil
import signal
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from algorithmic_efficiency import api
from algorithmic_efficiency.backends.evaluation import Evaluator
from algorithmic_efficiency.errors import InputError
from tests.harness import (
    FRAMEWORKS,
    LAPTOP,
    MINIS,
    Records,
    key,
    make_workload,
    run,
    run_ranks,
    write_submission,
)
from tests.released import commands
from tests.released.samples import EXPECTED, read_table, unpack
from tests.support import ROOT, python

SHORT = {"max_global_steps": 6, "eval_period_steps": 3, "eval_splits": "validation"}
slow = pytest.mark.slow


def validation_loss(weights, name, framework, **sizes):
    """Evaluates the weights in a model that has nothing else to do with the trial."""
    workload = make_workload(str(name), framework, **sizes)
    params, model_state = workload.init_model_fn(key(workload))
    if framework == "pytorch":
        params.load_state_dict(weights, strict=True)
    else:
        model_state = dict(weights)
        params = model_state.pop("params")
    evaluate = Evaluator(workload, batch_size=500, splits=["validation"])
    return evaluate(params, model_state)["validation/loss"]


def assert_gives_logged_loss(records, name, framework, step=None, **sizes):
    losses = dict(
        zip(records.column("global_step"), records.column("validation/loss"), strict=True)
    )
    found = validation_loss(api.load_model(records.folder, step), name, framework, **sizes)
    assert found == pytest.approx(losses[step or max(losses)], rel=1e-5)


def flat(weights, prefix=""):
    result = {}
    for name, value in weights.items():
        is_nested = isinstance(value, dict)
        result |= (
            flat(value, f"{prefix}{name}/") if is_nested else {prefix + name: np.asarray(value)}
        )
    return result


PYTORCH_MODEL = """
from torch import nn
from algorithmic_efficiency.backends.pytorch.workload import PyTorchClassifier

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.norm = nn.Linear(2, width), nn.BatchNorm1d(width)
        # A layer of this name must not be taken for a wrapper's prefix.
        self.module, self.tied = nn.Linear(width, width), nn.Linear(width, width)
        self.tied.weight = self.module.weight
        self.head = nn.Linear(width, 3)
        self.register_buffer("scale", self.head.bias.new_full((), 2), persistent=False)

    def forward(self, points, dropout_rate):
        hidden = self.norm(self.first(points)).relu()
        return self.scale * self.head(self.tied(self.module(hidden).relu()))

class Workload(PyTorchClassifier):
    output_layer = "head"

    def build_model(self):
        return Model(self.model_config.width)
"""
JAX_MODEL = """
import flax.linen as nn
from algorithmic_efficiency.backends.jax.workload import JaxClassifier

class Model(nn.Module):
    width: int

    @nn.compact
    def __call__(self, points, dropout_rate, use_running_average=True):
        hidden = nn.BatchNorm(use_running_average, momentum=0.5)(nn.Dense(self.width)(points))
        return nn.Dense(3, name="head")(nn.relu(hidden))

class Workload(JaxClassifier):
    output_layer = "head"

    def build_model(self):
        return Model(self.model_config.width)
"""


@pytest.fixture(scope="module")
def normed(tmp_path_factory):
    """A workload folder whose models have batch norm, and in PyTorch tied weights."""
    folder = shutil.copytree(ROOT / "examples" / "spirals", tmp_path_factory.mktemp("own") / "own")
    (folder / "pytorch_model.py").write_text(PYTORCH_MODEL)
    (folder / "jax_model.py").write_text(JAX_MODEL)
    return folder


@pytest.fixture(scope="module", params=FRAMEWORKS)
def trial(request, tmp_path_factory, normed):
    """Schedule-Free, whose evaluated weights are not those that it trains, and the framework."""
    folder, framework = tmp_path_factory.mktemp("trial"), request.param
    settings = {"workload": normed, "workload_options": "width=8,step_hint=50", **SHORT}
    run(folder, submission_path="schedule_free", framework=framework, **settings)
    return Records(folder), framework


@pytest.mark.parametrize("step", [None, 3])
def test_the_weights_give_the_logged_loss(trial, normed, step):
    records, framework = trial
    assert_gives_logged_loss(records, normed, framework, step, width=8)


def test_the_rebuilt_model_gives_the_logged_loss(trial, normed):
    records, framework = trial
    workload = make_workload(str(normed), framework)
    batch = workload.place(workload.pipeline.assemble("validation", np.arange(500), 500))
    logits = api.build_model(records.folder)(batch["inputs"], 0.0)
    loss = workload.loss_fn(batch["targets"], logits)["summed"].item() / 500
    assert loss == pytest.approx(records.column("validation/loss")[-1], rel=1e-5)


def test_the_export_has_every_weight_under_a_flat_name(trial, tmp_path):
    import safetensors.numpy

    records, framework = trial
    path = api.export_model(records.folder, tmp_path / "new" / "model.safetensors", step=3)
    exported = safetensors.numpy.load_file(path)
    np.testing.assert_equal(exported, flat(api.load_model(records.folder, 3)))
    names = {
        "pytorch": {"module.weight", "tied.weight", "norm.num_batches_tracked"},
        "jax": {"params/head/kernel", "batch_stats/BatchNorm_0/mean"},
    }
    assert names[framework] <= exported.keys() and "scale" not in exported
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["global_step"] == "3"
    with pytest.raises(InputError, match="Cannot write"):
        api.export_model(records.folder, tmp_path / "new")
    assert list(tmp_path.rglob("*.*")) == [path]


def test_nothing_global_changes_and_any_thread_will_do(trial, tmp_path):
    import jax
    import torch

    def global_state():
        generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
        return generators, dict(os.environ), dict(jax.config.values), torch.is_grad_enabled()

    folder, before = trial[0].folder, global_state()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(api.load_model, folder).result()
        pool.submit(api.build_model, folder).result()
        pool.submit(api.export_model, folder, tmp_path / "model.safetensors").result()
    np.testing.assert_equal(global_state(), before)


def test_a_moved_workload_is_needed_only_to_rebuild_the_model(trial, normed, tmp_path):
    folder, moved = trial[0].folder, tmp_path / "moved"
    normed.rename(moved)
    try:
        assert api.load_model(folder)
        with pytest.raises(InputError, match="Pass workload=FOLDER"):
            api.build_model(folder)
        assert callable(api.build_model(folder, workload=moved))
    finally:
        shutil.copytree(moved, normed)
    (moved / "data.py").write_text((moved / "data.py").read_text() + "\nEDITED = True\n")
    with pytest.raises(InputError, match="files as they were"):
        api.build_model(folder, workload=moved)


def test_a_wrong_step_or_folder_is_answered_with_right_ones(trial, tmp_path):
    folder = trial[0].folder
    with pytest.raises(InputError, match=r"not evaluated at step 4.*steps: 1, 3, 6\."):
        api.load_model(folder, 4)
    with pytest.raises(InputError, match="whole number"):
        api.load_model(folder, "last")
    with pytest.raises(InputError, match=f"such as {folder}"):
        api.load_model(folder.parents[1])
    with pytest.raises(InputError, match="is not a folder"):
        api.load_model(tmp_path / "missing")


@pytest.mark.parametrize("damage", ["deleted", "cut short", "flipped bit"])
def test_earlier_weights_never_stand_in_for_the_last_evaluations(trial, tmp_path, damage):
    folder = shutil.copytree(trial[0].folder, tmp_path / "trial_1")
    (path,) = folder.glob("checkpoint_6/*.zip")
    content = bytearray(path.read_bytes())
    if damage == "deleted":
        shutil.rmtree(path.parent)
    elif damage == "cut short":
        path.write_bytes(content[:-20])
    else:
        largest = max(flat(api.load_model(folder)).values(), key=np.size)
        content[content.index(largest.tobytes())] ^= 1
        path.write_bytes(content)
    with pytest.raises(InputError, match=r"no checkpoint of its evaluation at step 6|is damaged"):
        api.load_model(folder)
    assert api.load_model(folder, 3)


def test_an_interrupted_trial_gives_its_last_evaluation_even_after_pruning(tmp_path):
    step = """
    params.net.layer2.bias.data[0] += 1
    if global_step == 4:
        os.kill(os.getpid(), 15)
    """
    settings = {**SHORT, "submission_path": write_submission(tmp_path, step)}
    run(tmp_path, "--nosave_intermediate_checkpoints", status=128 + signal.SIGTERM, **settings)
    records = Records(tmp_path)
    assert {path.name for path in records.folder.glob("check*")} == {"checkpoint_3", "checkpoint_5"}
    assert api.load_model(records.folder)["net.layer2.bias"][0] == 3
    assert_gives_logged_loss(records, "mnist_mini", "pytorch")
    with pytest.raises(InputError, match=r"not evaluated at step 5.*steps: 3\."):
        api.load_model(records.folder, 5)


def test_a_trial_without_evaluations_has_no_weights_to_give(tmp_path):
    run(tmp_path, "--skip_evals", max_global_steps=2)
    assert (Records(tmp_path).folder / "checkpoint_2").is_dir()
    with pytest.raises(InputError, match="None of its checkpoints holds evaluated weights"):
        api.load_model(Records(tmp_path).folder)


def test_two_ranks_give_one_plain_model(tmp_path, normed, caplog):
    run_ranks(2, tmp_path, workload=normed, submission_path="schedule_free", **SHORT)
    assert_gives_logged_loss(Records(tmp_path), normed, "pytorch")
    assert "different weights" not in caplog.text


@slow
def test_pipeline_stages_give_the_whole_model(tmp_path, caplog):
    run_ranks(2, tmp_path, submission_path=ROOT / "examples" / "pipeline_stages.py", **SHORT)
    assert_gives_logged_loss(Records(tmp_path), "mnist_mini", "pytorch")
    assert "different weights" not in caplog.text


def test_ranks_that_evaluated_different_weights_are_reported(tmp_path, caplog):
    step = "params.module.net.layer2.bias.data += int(os.environ['RANK'])"
    run_ranks(2, tmp_path, submission_path=write_submission(tmp_path, step), max_global_steps=1)
    assert not api.load_model(Records(tmp_path).folder)["net.layer2.bias"].any()
    assert "the ranks hold different weights" in caplog.text


@slow
def test_a_compiled_model_on_two_ranks_gives_one_plain_model(tmp_path, normed):
    run_ranks(2, tmp_path, "--torch_compile", workload=normed, **SHORT)
    assert_gives_logged_loss(Records(tmp_path), normed, "pytorch")


def test_wrappers_leave_no_trace_in_the_names():
    import torch

    workload = make_workload("mnist_mini", "pytorch")
    model = workload.build_model()
    names = list(model.state_dict())
    model.net = torch.compile(model.net)
    wrapped = torch.compile(torch.optim.swa_utils.AveragedModel(torch.nn.DataParallel(model)))
    assert list(workload.backend.state_dict(wrapped)) == names


def remove_shard_places(records):
    """Leaves the checkpoints without the description of shards that format 2 added."""

    def without_places(fields):
        return {name: value for name, value in fields.items() if not name.startswith("shard_")}

    for path in records.folder.glob("checkpoint_*/*.zip"):
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        assert b"shard_starts" in members["state.json"]
        tree = json.loads(members["state.json"], object_hook=without_places)
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (members | {"state.json": json.dumps(tree)}).items():
                archive.writestr(name, content)


def test_the_pmap_layout_loses_its_device_axis(tmp_path, normed):
    # Each device's weights and statistics differ, so that taking the wrong ones would show.
    step = """
    import jax, jax.numpy as jnp
    shift = jax.pmap(lambda tree, by: jax.tree.map(lambda leaf: leaf + by, tree))
    params, model_state = shift((params, model_state), jnp.array([0.01, 0.3]))
    """
    settings = {"submission_path": write_submission(tmp_path, step), "framework": "jax", **SHORT}
    run(tmp_path, workload=normed, env={"JAX_NUM_CPU_DEVICES": "2"}, **settings)
    assert Records(tmp_path).json("meta_data_0.json")["jax_layout"] == "pmap"
    assert_gives_logged_loss(Records(tmp_path), normed, "jax")
    remove_shard_places(Records(tmp_path))
    assert_gives_logged_loss(Records(tmp_path), normed, "jax")


@slow
def test_weights_that_are_sharded_over_processes_are_joined(tmp_path, normed):
    step = """
    import jax
    from jax.sharding import NamedSharding, PartitionSpec
    kernel = params["Dense_0"]["kernel"]
    columns = NamedSharding(kernel.sharding.mesh, PartitionSpec(None, "batch"))
    params["Dense_0"]["kernel"] = jax.jit(lambda x: 1.1 * x, out_shardings=columns)(kernel)
    """
    settings = {"submission_path": write_submission(tmp_path, step), "framework": "jax", **SHORT}
    run_ranks(2, tmp_path, workload=normed, env={"JAX_NUM_CPU_DEVICES": "2"}, **settings)
    assert_gives_logged_loss(Records(tmp_path), normed, "jax")
    remove_shard_places(Records(tmp_path))
    assert_gives_logged_loss(Records(tmp_path), normed, "jax")


@slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", MINIS + LAPTOP)
def test_every_mini_is_rebuilt_with_its_weights(tmp_path, name, framework):
    run(tmp_path, workload=name, framework=framework, max_global_steps=1, eval_splits="validation")
    records = Records(tmp_path)
    model = api.build_model(records.folder)
    rebuilt = model.state_dict() if framework == "pytorch" else model.unbind()[1]
    np.testing.assert_equal(flat(rebuilt), flat(api.load_model(records.folder)))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_trial_of_the_release_gives_its_logged_loss(tmp_path, framework):
    unpack(tmp_path, "code", "data", "trials")
    name, workload = f"schedule_free_{framework}/spirals_{framework}/trial_1", "examples/spirals"
    folder, expected = tmp_path / "trials" / name, EXPECTED["trials"][name]
    weights = api.load_model(folder, workload=tmp_path / workload, data_dir=tmp_path / "data")
    loss = validation_loss(weights, tmp_path / workload, framework, width=4)
    logged = expected["losses"][expected["steps"].index(commands.STOPPED_AT)]
    assert loss == pytest.approx(logged, rel=1e-5)
    with pytest.raises(InputError, match=r"does not record where it is\. Pass workload=FOLDER"):
        api.build_model(folder)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_released_trial_of_a_bundled_workload_needs_no_arguments(framework):
    folder = ROOT / "tests" / "samples" / "trial_v1" / f"mnist_mini_{framework}" / "trial_1"
    loss = validation_loss(api.load_model(folder), "mnist_mini", framework, width=2)
    logged = read_table(folder / "eval_measurements.csv")[-1]["validation/loss"]
    assert loss == pytest.approx(float(logged), rel=1e-5)


def test_loading_imports_only_the_trials_framework(trial):
    records, framework = trial
    code = f"""
import json, sys
from algorithmic_efficiency import api
def loaded():
    return [name for name in ("numpy", "jax", "torch") if name in sys.modules]
before = loaded()
api.load_model({str(records.folder)!r})
print(json.dumps([before, loaded()]))
"""
    expected = ["numpy", "jax" if framework == "jax" else "torch"]
    assert json.loads(python("-c", code, fresh=True).stdout) == [[], expected]
