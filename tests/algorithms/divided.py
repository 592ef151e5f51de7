"""Trains Shampoo or SOAP in JAX on this process's devices, and pickles what happened.

python -m tests.algorithms.divided shampoo FOLDER
"""

import collections
import pickle
import sys
from pathlib import Path

import jax
import numpy as np

from tests.algorithms import driver

STEPS = 8
# With three devices, one stack is padded, one is not, and one has a single entry.
SHAPES = {f"large{i}": (4, 4) for i in range(5)} | {f"small{i}": (3, 3) for i in range(3)}
SHAPES["vector"] = (2,)
POINTS = {
    "shampoo": {"max_preconditioner_dim": 4, "precondition_frequency": 4, "epsilon": 1e-3},
    "soap": {"precondition_frequency": 4, "warmup_factor": 0.0},
}


def main(algorithm, folder):
    decomposed, solve, compilations = collections.Counter(), jax.lax.linalg.eigh, []

    def eigh(matrix, **options):
        jax.debug.callback(lambda: decomposed.update([len(matrix)]))
        return solve(matrix, **options)

    jax.lax.linalg.eigh = eigh
    init, grads = driver.random_problem(SHAPES, STEPS)
    first, second = ({k: v[half] for k, v in grads.items()} for half in np.s_[:5, 5:])
    point = POINTS[algorithm] | {"learning_rate": 0.05}
    run = driver.linear_run(algorithm, "jax", init, point)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, fun_name="": compilations.append(fun_name) if "backend" in event else None
    )
    run.follow(first)
    held = [leaf.addressable_data(0).nbytes for leaf in jax.tree.leaves(run.state.state)]

    fresh = driver.linear_run(algorithm, "jax", init, point)
    driver.through_checkpoint(run, fresh, folder / "trial")
    results = {"weights": run.follow(second), "bytes": sum(held)}
    jax.effects_barrier()
    results |= {"decomposed": dict(decomposed), "steps": sum("_step" in n for n in compilations)}
    results["resumed"] = fresh.follow(second)
    (folder / "results.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
