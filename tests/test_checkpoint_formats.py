"""Trials on two devices that were stopped in checkpoint formats 2 and 3 load and resume.

Each sample holds `stopped/NAME`, and the log of the same release's unbroken run. To make the sample
of a new format, run `python -m tests.test_checkpoint_formats`.
"""

import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest

from algorithmic_efficiency.checkpoint import archive
from tests.harness import Records, run_ranks
from tests.released.samples import read_table
from tests.support import ROOT
from tests.test_load_model import assert_gives_logged_loss

SAMPLES = ROOT / "tests" / "samples"
STOPPED_AT, LAST_STEP = 4, 8
# Blocks this small are many, and their roots do not amplify rounding.
SHAMPOO = "max_preconditioner_dim=16,precondition_frequency=3,epsilon=1e-4,warmup_factor=0.001"
# The submission, the framework and further flags. A sample has its own copy of an example.
TRIALS = {
    "shampoo": ("shampoo", "jax", f"--hparams={SHAMPOO}"),
    "soap": ("soap", "jax", "--hparams=max_preconditioner_dim=2,precondition_frequency=3"),
    "jax_shardings": ("jax_shardings.py", "jax"),
    "fully_sharded": ("fully_sharded.py", "pytorch"),
}
IN_FORMAT = {2: ["shampoo", "soap", "jax_shardings"], 3: list(TRIALS)}
# SOAP as it was when it wrote format 2, with a state for each tensor.
SOAP_BY_TENSOR = """
import sys
from tests import hooks

def replace():
    (module,) = (sys.modules[name] for name in sys.modules if name.endswith(".jax_submission"))

    def by_tensor(*arguments):
        open({used!r}, "w").close()
        return module.tensor_by_tensor(*arguments)

    module.group_by_group = by_tensor

hooks.after("load_submission", replace)
"""


def train(folder, name, steps, *flags, **settings):
    submission, framework, *own_flags = TRIALS[name]
    run_ranks(
        2 if framework == "pytorch" else 1,
        folder,
        *("--nosave_intermediate_checkpoints", *own_flags, *flags),
        submission_path=folder / submission if submission.endswith(".py") else submission,
        framework=framework,
        experiment_name=name,
        workload_options="width=2",
        eval_splits="validation",
        eval_period_steps=STOPPED_AT,
        max_global_steps=steps,
        env={"JAX_NUM_CPU_DEVICES": "2"},
        **settings,
    )
    return Records(folder, name=name)


def unpack(folder, version):
    with tarfile.open(SAMPLES / f"checkpoint_v{version}.tar.xz") as sample:
        sample.extractall(folder, filter="data")
    return folder / "stopped"


def unbroken_losses(folder, name):
    """The sample's own log, except for SOAP, whose last loss is computed on this machine.

    MNIST's sigmoids saturate, and SOAP scales their tiny gradients up, with the rounding in them.
    So from one checkpoint, AMD's and Intel's CPUs end 1e-5 apart. Both samples hold the same state.
    """
    losses = [float(row["validation/loss"]) for row in read_table(folder / f"{name}.csv")]
    if name == "soap":
        stopped, used = unpack(folder / "by_tensor", 2), folder / "used"
        before = SOAP_BY_TENSOR.format(used=str(used))
        records = train(stopped, name, LAST_STEP, "--resume_last_run", before=before)
        assert used.exists()
        losses[-1] = records.column("validation/loss")[-1]
    return losses


@pytest.mark.parametrize(
    ("version", "name"), [(2, "jax_shardings"), (3, "jax_shardings"), (3, "fully_sharded")]
)
def test_sharded_weights_are_read_whole(tmp_path, version, name):
    records = Records(unpack(tmp_path, version), name=name)
    manifest = archive.folder_of(records.folder, STOPPED_AT) / archive.MANIFEST
    assert json.loads(manifest.read_text())["format_version"] == version
    assert_gives_logged_loss(records, "mnist_mini", TRIALS[name][1], width=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "name"),
    [
        pytest.param(version, name, marks=[pytest.mark.end_to_end] * (version == 2))
        for version, names in IN_FORMAT.items()
        for name in names
    ],
)
def test_a_trial_goes_on_as_it_would_have(tmp_path, version, name):
    records = train(unpack(tmp_path, version), name, LAST_STEP, "--resume_last_run")
    unbroken = unbroken_losses(tmp_path, name)
    assert records.column("preemption_count")[-1] == 1 and unbroken[-1] != unbroken[-2]
    assert records.column("validation/loss") == pytest.approx(unbroken, rel=2e-6)


def make_sample(scratch):
    version, stopped, unbroken = archive.FORMAT_VERSION, scratch / "stopped", scratch / "unbroken"
    for folder in (stopped, unbroken):
        folder.mkdir()
        for name in ("jax_shardings.py", "fully_sharded.py"):
            shutil.copy(ROOT / "examples" / name, folder)
    # Never over an earlier one.
    with tarfile.open(SAMPLES / f"checkpoint_v{version}.tar.xz", "x:xz") as sample:
        for name in IN_FORMAT.get(version, TRIALS):
            train(stopped, name, STOPPED_AT)
            log = train(unbroken, name, LAST_STEP).folder / "eval_measurements.csv"
            sample.add(log, f"{name}.csv")
        sample.add(stopped, "stopped")


if __name__ == "__main__":
    os.environ.update(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as scratch:
        make_sample(Path(scratch))
