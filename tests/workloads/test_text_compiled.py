"""Both text models are compiled by default, so each must trace as one graph."""

import pytest

from algorithmic_efficiency.data.streams import InputQueue, Sharding
from tests.harness import key, make_workload
from tests.workloads.reference import TRAIN


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wmt_mini", "finewebedu_lm_mini"])
def test_the_pytorch_model_traces_as_one_graph(name):
    import torch

    workload = make_workload(name, "pytorch")
    settings = {"batch_size": 2, "sharding": Sharding(), "place": workload.place}
    batch = next(InputQueue(workload.pipeline, seed=0, **settings))
    model, _ = workload.init_model_fn(key(workload))
    compiled = torch.compile(model, backend="eager", fullgraph=True, dynamic=False)
    results = []
    for params in (model, compiled):
        torch.manual_seed(0)
        logits, _ = workload.model_fn(params, batch, None, TRAIN, None, False)
        results.append((logits, workload.eval_outputs(params, None, batch)))
    torch.testing.assert_close(*results)
