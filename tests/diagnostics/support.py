"""A small workload with dropout and batch norm, and submissions of every kind to run on it."""

import json
import shutil
import zipfile

import numpy as np

from tests.harness import write_submission
from tests.support import ROOT

_MODELS = {
    "pytorch_model.py": {
        "self.head = nn": "self.norm = nn.BatchNorm1d(width)\n        self.head = nn",
        "self.first(points).relu()": "nn.functional.dropout(self.first(points), dropout_rate)",
        "self.head(self.second(": "self.head(self.norm(self.second(",
        ").relu())\n": ")).relu())\n",
    },
    "jax_model.py": {
        "dropout_rate: float)": "dropout_rate: float, use_running_average=True)",
        "        return nn.Dense": (
            "        points = nn.Dropout(dropout_rate, deterministic=False)(points)\n"
            "        points = nn.BatchNorm(use_running_average)(points)\n"
            "        return nn.Dense"
        ),
    },
    "__init__.py": {"batch_size=64,": "batch_size=64, dropout_rate=0.2,", "= 64\n": "= 8\n"},
}
LAYERS = {
    "pytorch": {"first", "second", "norm", "head"},
    "jax": {"Dense_0", "Dense_1", "BatchNorm_0", "head"},
}


def make_workload(folder):
    folder = shutil.copytree(ROOT / "examples" / "spirals", folder / "spirals")
    for name, edits in _MODELS.items():
        source = (folder / name).read_text()
        for old, new in edits.items():
            assert old in source
            source = source.replace(old, new)
        (folder / name).write_text(source)
    return folder


_DEFINED = """
from algorithmic_efficiency.submissions.{0} import define_submission
import {1}
define_submission(globals(), lambda x, h: {2}, dict(learning_rate=0.1, {3}), schedule={4})
"""
_HALVING = "lambda step, h: 0.5**step"
_CONSTANT = "warmup_factor=0", "'constant'"
DEFINED = {
    "sgd_pytorch": ("torch", "torch.optim.SGD(x.parameters(), h.learning_rate)", "", _HALVING),
    "sgd_jax": ("optax", "optax.sgd(x)", "", _HALVING),
    "clipped_pytorch": (
        "torch",
        "torch.optim.SGD(x.parameters(), 0.1)",
        "grad_clip=1e-3",
        _HALVING,
    ),
    "swapping_pytorch": (
        "schedulefree",
        "schedulefree.AdamWScheduleFree(x.parameters(), h.learning_rate)",
        *_CONSTANT,
    ),
    "swapping_jax": ("optax", "optax.contrib.schedule_free(optax.sgd(x), x)", *_CONSTANT),
    "groups_pytorch": (
        "torch",
        "[torch.optim.SGD(p, lr) for p, lr in zip(h.split_parameters(x), (0.5, 0.25))]",
        *_CONSTANT,
    ),
    "own_rate_jax": ("optax", "optax.sgd(0.3)", *_CONSTANT),
    "accumulating_jax": ("optax", "optax.MultiSteps(optax.sgd(x), 2)", *_CONSTANT),
}

# Written against the official interface. It clips, clears its gradients, moves its learning rate on
# after the step, and doubles the weights for each evaluation.
OFFICIAL_STEP = """
if optimizer_state.pop("doubled", False):
    torch._foreach_div_([p.data for p in params.parameters()], 2)
for part in range(PASSES):
    logits, _ = workload.model_fn(params, batch, None, spec.ForwardPassMode.TRAIN, rng, True)
    losses = workload.loss_fn(batch["targets"], logits, batch["weights"])
    loss = losses["summed"]
    loss /= losses["n_valid_examples"]
    loss.backward()
norm = torch.nn.utils.clip_grad_norm_(params.parameters(), 1e-2)
optimizer_state["sgd"].step()
optimizer_state["sgd"].zero_grad()
optimizer_state["sgd"].param_groups[0]["lr"] /= 2
if workload.metrics_logger:
    workload.metrics_logger.append_scalar_metrics({"own": loss, "grad_norm": norm}, global_step)
"""
_OFFICIAL_PREPARE = """
optimizer_state["doubled"] = True
torch._foreach_mul_([p.data for p in params.parameters()], 2)
"""
_OFFICIAL_STATE = """
import torch
PASSES = {}
def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    return {{"sgd": torch.optim.SGD(model_params.parameters(), 0.1)}}
"""


def submission(folder, name):
    """Returns the value of --submission_path."""
    if name in DEFINED:
        path = folder / f"{name}.py"
        path.write_text(_DEFINED.format(name.rpartition("_")[2], *DEFINED[name]))
        return path
    if name in ("official_pytorch", "two_passes_pytorch"):
        extra = _OFFICIAL_STATE.format(1 if name == "official_pytorch" else 2)
        return write_submission(folder, OFFICIAL_STEP, _OFFICIAL_PREPARE, extra)
    if name == "official_jax":
        step = "params = jax.tree.map(lambda p: p * 0.5, params)"
        return write_submission(folder, step, extra="import jax")
    return name.rpartition("_")[0]


# Code for `before`. It saves the weights at the start, and as each call of update_params left them.
SAVE_WEIGHTS = """
import itertools, os
import numpy as np
from tests import hooks

def save(params, number=itertools.count()):
    if hasattr(params, "named_parameters"):
        named = {{k.removeprefix("module."): v.detach() for k, v in params.named_parameters()}}
    else:
        named = {{f"{{k}}.{{leaf}}": v for k in params for leaf, v in params[k].items()}}
    if os.environ.get("RANK", "0") == "0":
        copies = {{k: np.array(v) for k, v in named.items()}}
        np.savez(f"{folder}/weights_{{next(number)}}", **copies)

def saving(position):
    return lambda call: (result := call(), save(result[position]))[0]

hooks.around("init_model_fn", saving(0))
hooks.around("update_params", saving(1))
"""


def weights_after(folder, steps):
    return {k: v.astype(float) for k, v in np.load(folder / f"weights_{steps}.npz").items()}


def rows(records):
    """The rows of the diagnostics by their step, without the prefix in the columns' names."""
    found = [row for row in records.rows("measurements.csv") if "diagnostics/weight_norm" in row]
    by_step = {
        int(row.pop("global_step")): {k.removeprefix("diagnostics/"): v for k, v in row.items()}
        for row in found
    }
    assert len(by_step) == len(found)
    return by_step


def saved_state(records):
    """For each rank, all of the last checkpoint but its times and the lengths of the logs."""
    folder = records.folder / f"checkpoint_{records.summary['global_step']}"
    states = []
    for name in json.loads((folder / "manifest.json").read_text())["files"]:
        # "new" marks a container that has replaced the initial one, as a restored tuple has.
        tree = json.loads(
            zipfile.Path(folder / name, "state.json").read_text(),
            object_hook=lambda node: {k: v for k, v in node.items() if k != "new"},
        )
        progress = dict(tree.pop("progress")["items"])
        del tree["log_rows"]
        states.append(tree | {k: progress[k] for k in ("data_position", "counted_steps")})
    return states
