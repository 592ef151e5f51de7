"""Whole runs: from raw files, at full size, and with batch norm on several devices."""

import json
import math

import numpy as np
import pytest

from tests.harness import FRAMEWORKS, Records, key, make_workload, run, run_ranks, write_submission
from tests.support import algoeff
from tests.workloads.cifar.test_data import binary
from tests.workloads.imagenet_resnet import files

V2 = files.flat(files.v2_images(), "imagenetv2-matched-frequency-format-val")
NARROW = "--workload_options=width=4,blocks=1,image_side=32"


def test_a_run_from_the_archives_with_and_without_a_test_set(tmp_path):
    raw, v2 = files.write(tmp_path / "raw", files.archives()), files.write(tmp_path / "v2", V2)
    flags = "--workload=imagenet_resnet", f"--source={raw}"
    assert "no test set" in algoeff("data", "prepare", *flags, f"--data_dir={tmp_path}/data").output
    settings = {"workload": "imagenet_resnet", "batch_size": 6, "max_global_steps": 3}
    settings |= {"data_dir": tmp_path / "data", "torch_compile": False}
    assert "no test split" in run(tmp_path / "a", NARROW, **settings).output
    run(tmp_path / "b", NARROW, imagenet_v2_data_dir=v2, input_workers=3, **settings)
    without, with_test = (Records(tmp_path / name) for name in "ab")
    assert not without.column("test/loss")
    assert with_test.column("test/num_examples") == [4, 4]
    assert without.column("validation/loss") == with_test.column("validation/loss")
    assert "differs from ImageNet-v2" in with_test.json("meta_data_0.json")["unofficial_reason"]

    both = algoeff(
        "data", "prepare", *flags, f"--data_dir={tmp_path}/both", f"--imagenet_v2_data_dir={v2}"
    )
    assert "4 test" in both.stdout


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", ["imagenet_resnet", "imagenet_vit", "cifar"])
def test_the_full_size_model_takes_steps_and_is_evaluated(tmp_path, name, framework):
    data_dir = files.write(tmp_path / "data", binary() if name == "cifar" else files.folders() | V2)
    flags = "--notorch_compile", "--nosave_checkpoints", "--batch_size=4", "--eval_batch_size=4"
    run(tmp_path, *flags, workload=name, framework=framework, data_dir=data_dir, max_global_steps=2)
    records = Records(tmp_path)
    chance = math.log(10 if name == "cifar" else 1000)
    for split in ("train", "validation", "test"):
        first, second = records.column(f"{split}/loss")
        assert first == pytest.approx(chance, abs=0.5) and math.isfinite(second)
    assert len(set(records.column("train/loss"))) == 2


_PYTORCH_PASS = """
    import torch
    with torch.no_grad():
        workload.model_fn(params, batch, None, spec.ForwardPassMode.TRAIN, rng, True)
        own = params.module.conv1(batch["inputs"]).mean(dim=(0, 2, 3))
    def note(module, inputs):
        if not module.training:
            with open(f"{FOLDER}/{os.environ['RANK']}.json", "w") as file:
                json.dump([own.tolist(), module.running_mean.tolist()], file)
    params.module.bn1.register_forward_pre_hook(note)
"""


@pytest.mark.slow
def test_pytorch_ranks_have_their_own_statistics_and_evaluate_with_those_of_rank_0(tmp_path):
    submission = write_submission(tmp_path, _PYTORCH_PASS, extra=f"FOLDER = {str(tmp_path)!r}")
    settings = {"workload": "imagenet_resnet_mini", "max_global_steps": 1}
    run_ranks(2, tmp_path, submission_path=submission, **settings)
    (own, used), (other, used_there) = (
        json.loads((tmp_path / f"{r}.json").read_text()) for r in "01"
    )
    assert not np.allclose(own, other, atol=1e-3)
    np.testing.assert_allclose(used, 0.1 * np.array(own), atol=1e-6)
    assert used_there == used


_JAX_PASS = """
    import jax
    def forward(params, state, batch):
        return workload.model_fn(params, batch, state, spec.ForwardPassMode.TRAIN, rng, True)[1]
    stacked = batch["inputs"].ndim == 5
    model_state = (jax.pmap if stacked else jax.jit)(forward)(params, model_state, batch)
    mean = model_state["batch_stats"]["BatchNorm_init"]["mean"]
    with open(f"{FOLDER}/mean.json", "w") as file:
        json.dump(mean.tolist(), file)
"""


@pytest.mark.slow
def test_jax_statistics_are_of_the_whole_batch_under_jit_and_of_a_device_under_pmap(tmp_path):
    submission = write_submission(tmp_path, _JAX_PASS, extra=f"FOLDER = {str(tmp_path)!r}")
    settings = {"workload": "imagenet_resnet_mini", "framework": "jax", "max_global_steps": 1}
    means = []
    for devices, layout in ((1, "jit"), (2, "jit"), (2, "pmap")):
        env = {"JAX_NUM_CPU_DEVICES": str(devices)}
        run(
            tmp_path,
            "--overwrite",
            submission_path=submission,
            jax_layout=layout,
            env=env,
            **settings,
        )
        means.append(np.array(json.loads((tmp_path / "mean.json").read_text())))
    alone, shared, each = means
    np.testing.assert_allclose(shared, alone, atol=1e-6)
    assert not np.allclose(*each, atol=1e-4)
    np.testing.assert_allclose(each.mean(axis=0), alone, atol=1e-6)


@pytest.mark.slow
def test_compiling_changes_neither_the_loss_nor_the_running_statistics(tmp_path):
    settings = {"workload": "imagenet_resnet_mini", "max_global_steps": 3}
    losses = []
    for flag in ("--torch_compile", "--notorch_compile"):
        run(tmp_path / flag, flag, "--workload_options=blocks=1", **settings)
        losses.append(Records(tmp_path / flag).column("validation/loss"))
    np.testing.assert_allclose(*losses, rtol=1e-5)


def test_a_submission_can_recompute_the_statistics_after_an_evaluation():
    import torch

    workload = make_workload("imagenet_resnet_mini", "pytorch")
    model, _ = workload.init_model_fn(key(workload))
    shards = (workload.pipeline.assemble("train", np.arange(n, n + 4), 4) for n in (0, 4))
    batches = list(map(workload.place, shards))
    workload.eval_outputs(model, None, batches[0])
    torch.optim.swa_utils.update_bn([batch["inputs"] for batch in batches], model)
    expected = model.conv1(torch.cat([batch["inputs"] for batch in batches])).mean(dim=(0, 2, 3))
    torch.testing.assert_close(model.bn1.running_mean, expected)
