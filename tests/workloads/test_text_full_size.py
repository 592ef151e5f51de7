"""The text workloads at full size: a training step and an evaluation, at a batch of one."""

import dataclasses
import math

import numpy as np
import pytest

from tests.harness import FRAMEWORKS
from tests.support import python

pytestmark = pytest.mark.slow


def step_and_evaluate(name, framework):
    from algorithmic_efficiency.backends.evaluation import Evaluator
    from algorithmic_efficiency.data.streams import InputQueue
    from tests.harness import key, make_workload
    from tests.workloads.finewebedu_lm.case import token_stream
    from tests.workloads.reference import TRAIN
    from tests.workloads.wmt.case import sentence_pairs

    sentence = [*range(3, 30), 2]
    data = sentence_pairs(32_000, [sentence], [sentence]) if name == "wmt" else token_stream(50_257)
    workload = make_workload(name, framework, data)
    settings = {"batch_size": 1, "sharding": workload.backend.sharding, "place": workload.place}
    batch = next(InputQueue(workload.pipeline, seed=0, **settings))
    params, _ = workload.init_model_fn(key(workload))

    def mean_loss(params):
        logits, _ = workload.model_fn(params, batch, None, TRAIN, key(workload), False)
        loss = workload.loss_fn(batch["targets"], logits, batch["weights"])
        return loss["summed"] / loss["n_valid_examples"]

    # A step of plain gradient descent, short enough for the gradient to predict its effect.
    if framework == "jax":
        import jax

        def step(params):
            loss, grads = jax.value_and_grad(mean_loss)(params)
            rate = 0.5 / sum((grad**2).sum() for grad in jax.tree.leaves(grads))
            return loss, jax.tree.map(lambda param, grad: param - rate * grad, params, grads)

        before, params = jax.jit(step, donate_argnums=0)(params)
    else:
        (before := mean_loss(params)).backward()
        rate = 0.5 / sum(param.grad.square().sum() for param in params.parameters())
        for param in params.parameters():
            param.data -= rate * param.grad
    if name == "wmt":
        # An untrained model never ends a translation.
        workload.model_config = dataclasses.replace(workload.model_config, max_length=32)
    results = Evaluator(workload, batch_size=1, splits=["validation"])(params, None)

    # The logits start with a variance of 1 in wmt, and of 1024 * 0.02^2 in the language model.
    expected = math.log(workload.pipeline.num_outputs) + (1 if name == "wmt" else 0.41) / 2
    np.testing.assert_allclose(before.item(), expected, atol=0.6 if name == "wmt" else 0.1)
    assert results["validation/loss"] < before.item() - 0.1
    assert math.isfinite(results[f"validation/{workload.target_metric_name}"])
    print(before.item(), results)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", ["wmt", "finewebedu_lm"])
def test_a_step_lowers_the_loss(name, framework):
    # In a process of its own, which gives its gigabytes back.
    call = f"from {__name__} import step_and_evaluate as run; run({name!r}, {framework!r})"
    python("-c", call, timeout=3000)
