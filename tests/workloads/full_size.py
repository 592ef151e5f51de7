"""A step and an evaluation of a full-size model, through the runner."""

import math

from tests.harness import Records, run, write_submission

# Plain gradient descent, since optimizer state would multiply the memory of a large model.
_STEPS = {
    "pytorch": """
        logits, _ = workload.model_fn(params, batch, None, spec.ForwardPassMode.TRAIN, rng, True)
        workload.loss_fn(batch["targets"], logits, batch["weights"])["summed"].backward()
        leaves = list(params.parameters())
        for leaf in leaves:
            assert leaf.grad.any()
            leaf.data.sub_(leaf.grad, alpha=1e-3)
        params.zero_grad()
        print("parameters:", sum(leaf.numel() for leaf in leaves))
    """,
    "jax": """
        import jax
        def loss(params):
            mode = spec.ForwardPassMode.TRAIN
            logits, _ = workload.model_fn(params, batch, None, mode, rng, True)
            return workload.loss_fn(batch["targets"], logits, batch["weights"])["summed"]
        def step(params):
            gradients = jax.grad(loss)(params)
            moved = jax.tree.map(lambda gradient: gradient.any(), gradients)
            return jax.tree.map(lambda leaf, by: leaf - 1e-3 * by, params, gradients), moved
        params, moved = jax.jit(step, donate_argnums=0)(params)
        assert jax.tree.all(moved)
        print("parameters:", sum(leaf.size for leaf in jax.tree.leaves(params)))
    """,
}


def step_and_evaluate(data_dir, workload, framework, batch_size, parameters):
    """Returns the evaluation's row."""
    done = run(
        data_dir,
        "--nosave_checkpoints",
        "--notorch_compile",
        submission_path=write_submission(data_dir, _STEPS[framework]),
        workload=workload,
        framework=framework,
        data_dir=data_dir,
        batch_size=batch_size,
        eval_batch_size=batch_size,
        max_global_steps=1,
    )
    assert f"parameters: {parameters}" in done.stdout
    row = Records(data_dir).rows()[-1]
    assert all(math.isfinite(row[f"{split}/loss"]) for split in ("train", "validation", "test"))
    return row
