"""The text minis give a model the same scores on one rank and on two."""

import pytest

from tests.harness import FRAMEWORKS, Records, run, run_ranks, write_submission

pytestmark = pytest.mark.slow

# Every rank trains alone on the same rows, so the weights do not depend on the number of ranks.
TRAIN = {
    "pytorch": """
        import numpy as np, torch
        optimizer = torch.optim.Adam(params.parameters(), 0.01)
        for step in range(60):
            rows = workload.pipeline.assemble("train", np.arange(16) + 16 * step, 16)
            batch = workload.place(rows)
            logits, _ = workload.model_fn(params, batch, None, TRAIN, rng, False, 0.0)
            optimizer.zero_grad()
            workload.loss_fn(batch["targets"], logits, batch["weights"])["summed"].backward()
            optimizer.step()
    """,
    "jax": """
        import jax, numpy as np, optax
        optimizer = optax.adam(0.01)
        @jax.jit
        def update(params, state, batch):
            def loss(params):
                logits, _ = workload.model_fn(params, batch, None, TRAIN, rng, False, 0.0)
                return workload.loss_fn(batch["targets"], logits, batch["weights"])["summed"]
            updates, state = optimizer.update(jax.grad(loss)(params), state)
            return optax.apply_updates(params, updates), state
        params = jax.device_get(params)
        state = optimizer.init(params)
        for step in range(60):
            rows = workload.pipeline.assemble("train", np.arange(16) + 16 * step, 16)
            params, state = update(params, state, rows)
        params = jax.device_get(params)
    """,
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("name", ["wmt_mini", "finewebedu_lm_mini"])
def test_two_ranks_report_what_one_does(name, framework, tmp_path):
    extra = "TRAIN = spec.ForwardPassMode.TRAIN"
    settings = {
        "submission_path": write_submission(tmp_path, TRAIN[framework], extra=extra),
        "workload": name,
        "framework": framework,
        "max_global_steps": 1,
        # The last batch is uneven, and one rank's part of it is all filler.
        "eval_batch_size": 120,
    }
    run(tmp_path, experiment_name="one", **settings)
    run_ranks(2, tmp_path, experiment_name="two", **settings)
    one, two = (Records(tmp_path, name=name).rows()[-1] for name in ("one", "two"))
    scores = {key: value for key, value in one.items() if "/" in key}
    assert {key: two[key] for key in scores} == pytest.approx(scores, rel=1e-5)
    assert one.get("validation/bleu", 0) > 1 or one["validation/ppl"] < 200
