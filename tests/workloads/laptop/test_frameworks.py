"""One seed gives both frameworks the same run, so that one set of results serves both."""

import numpy as np
import pytest

from algorithmic_efficiency.spec import ForwardPassMode
from tests.harness import FRAMEWORKS, LAPTOP, Records, key, make_workload, run

slow = pytest.mark.slow


def described(workload, params):
    """Returns each parameter's values in PyTorch's layout, its type and whether it is an output."""
    types = workload.model_params_types
    if not isinstance(params, dict):
        return {
            name: (values.detach().cpu().numpy(), types[name], workload.is_output_params(name))
            for name, values in params.named_parameters()
        }
    found = {}
    for layer, leaves in params.items():
        for kind, leaf in leaves.items():
            values = np.asarray(leaf)
            if kind == "kernel":
                values = np.moveaxis(values, (-1, -2), (0, 1))
            name = f"{layer}.{'bias' if kind == 'bias' else 'weight'}"
            found[name] = values, types[layer][kind], workload.is_output_params(layer)
    return found


@pytest.mark.parametrize("name", LAPTOP)
def test_a_seed_gives_both_frameworks_the_same_parameters_and_losses(name):
    import jax

    weights, losses = [], []
    for framework in FRAMEWORKS:
        workload = make_workload(name, framework)
        params, _ = workload.init_model_fn(key(workload, seed=5))
        batch = workload.place(workload.pipeline.assemble("validation", np.arange(3), 4))

        def loss(params, batch, workload=workload):
            outputs, _ = workload.model_fn(params, batch, None, ForwardPassMode.EVAL, None, False)
            return workload.loss_fn(batch["targets"], outputs, batch["weights"], 0.1)

        weights.append(described(workload, params))
        found = (jax.jit(loss) if framework == "jax" else loss)(params, batch)
        losses.append(workload.backend.to_host(found))
    np.testing.assert_equal(*weights)
    for part in ("per_example", "summed", "n_valid_examples"):
        np.testing.assert_allclose(losses[0][part], losses[1][part], rtol=1e-5)
    assert losses[0]["per_example"][:3].all() and not losses[0]["per_example"][3].any()


@pytest.mark.parametrize("name", LAPTOP)
def test_another_seed_gives_other_weights(name):
    workload = make_workload(name, "pytorch")
    first, second = (workload.init_model_fn(key(workload, seed))[0] for seed in (0, 1))
    assert not first.head.weight.equal(second.head.weight)


def test_jax_initialises_under_jit_and_from_a_typed_key():
    import jax

    workload = make_workload("graph_laptop", "jax")
    plain, _ = workload.init_model_fn(jax.random.PRNGKey(3))
    traced, _ = jax.jit(workload.init_model_fn)(jax.random.key(3))
    np.testing.assert_equal(*jax.device_get((plain, traced)))


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        pytest.param(name, algorithm, marks=[slow, *[pytest.mark.end_to_end] * (name == LAPTOP[1])])
        for name in LAPTOP
        for algorithm in ("adamw", "muon")
    ],
)
def test_both_frameworks_train_alike(tmp_path, name, algorithm):
    losses = []
    for framework in FRAMEWORKS:
        settings = {"workload": name, "framework": framework, "submission_path": algorithm}
        settings |= {"steps": 12, "eval_period_steps": 6, "eval_splits": "validation"}
        hparams = "learning_rate=0.003,warmup_factor=0.1,grad_clip=1"
        run(tmp_path, experiment_name=framework, hparams=hparams, **settings)
        records = Records(tmp_path, name=framework)
        losses.append(records.column("validation/loss"))
    assert losses[0][-1] < 0.99 * losses[0][0]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
