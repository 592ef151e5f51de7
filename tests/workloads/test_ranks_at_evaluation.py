"""What an evaluation does to PyTorch ranks whose weights differ, as they do under local SGD."""

import json

import pytest

from algorithmic_efficiency import api
from tests.harness import Records, run_ranks, write_submission

# Each step notes what it finds, and then gives each rank values of its own.
STEP = """
import pathlib, torch
rank, state = torch.distributed.get_rank(), params.module.state_dict()
tensors = [state[name] for name in NAMES]
found = [tensor.unique().tolist() for tensor in tensors]
pathlib.Path(FOLDER, f"{rank}_{global_step}.json").write_text(json.dumps(found))
for tensor in tensors:
    tensor.fill_(1 + rank + 10 * global_step)
"""


def train(folder, workload, names):
    """Returns the values that each rank has after the first evaluation, and the trial's folder."""
    path = write_submission(folder, STEP, extra=f"NAMES, FOLDER = {names}, {str(folder)!r}")
    settings = {"max_global_steps": 2, "eval_period_steps": 1, "eval_splits": "validation"}
    run_ranks(2, folder, submission_path=path, workload=workload, **settings)
    found = [json.loads((folder / f"{rank}_1.json").read_text()) for rank in range(2)]
    return found, Records(folder).folder


@pytest.mark.slow
def test_the_conformer_is_averaged_and_stays_so(tmp_path, caplog):
    names = ["lin.bias", "conformers.0.conv.bn.running_var"]
    found, trial = train(tmp_path, "librispeech_conformer_mini", names)
    assert found == [[[1.5], [1.5]]] * 2
    weights = api.load_model(trial)
    assert [weights[name].unique().tolist() for name in names] == [[11.5], [11.5]]
    assert "different weights" not in caplog.text


@pytest.mark.slow
def test_a_resnet_keeps_its_weights_and_takes_rank_0s_statistics(tmp_path):
    found, _ = train(tmp_path, "imagenet_resnet_mini", ["fc.bias", "bn1.running_var"])
    assert found == [[[1], [1]], [[2], [1]]]
