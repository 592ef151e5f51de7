"""One rank of test_ranks.py. Arguments: its rank, the number of ranks, a folder for results."""

import datetime
import pickle
import sys
from pathlib import Path

import numpy as np
import torch.distributed as dist

from algorithmic_efficiency.errors import DivergedError
from tests.algorithms.driver import (
    ALGORITHMS,
    Golden,
    Log,
    gradient_batch,
    linear_run,
    random_problem,
    stacked,
)


def problems():
    """Name -> algorithm, initial weights, gradients, point, step hint."""
    found = {}
    for name in ("nadamw_pytorch", "schedule_free_v2", "shampoo_point4_root2_momentum"):
        golden = Golden(name)
        arrays = golden["init"], golden["grads"]
        found[name] = golden.algorithm, *arrays, golden.point, golden.facts["step_hint"]
    small = random_problem({"matrix": (4, 4), "vector": (3,)}, 8)
    for algorithm in sorted(set(ALGORITHMS) - {"nadamw", "schedule_free", "shampoo"}):
        found[algorithm] = algorithm, *small, {"warmup_factor": 0}, 25
    point = golden.point | {"learning_rate": 0.05, "epsilon": 1e-3}
    for name, shapes, changes in [
        ("one_block", {"matrix": (4, 4)}, {}),
        ("increments", {"matrix": (6, 5)}, {"communicate_params": False, "grad_clip": 1.0}),
        ("very_large", {"table": (1_000_000,), "matrix": (4, 4)}, {}),
    ]:
        found[name] = "shampoo", *random_problem(shapes, 8), point | changes, 25
    init, grads = random_problem({"matrix": (4, 4), "vector": (3,)}, 8)
    grads["vector"][2] = np.nan
    found["diverging"] = "shampoo", init, grads, point, 25
    return found


def train(problem, rank=0, world_size=1):
    algorithm, init, grads, point, step_hint = problem
    run = linear_run(algorithm, "pytorch", init, point, step_hint)
    run.workload.metrics_logger = log = Log() if rank == 0 else None
    # Rank r has r valid examples, so the first has none. The summed gradients are shared out in
    # another proportion: only the ratio of the two totals gives the right mean.
    total = sum(range(world_size)) or 1
    count = rank if world_size > 1 else 1
    share = total * (0.25 if rank < world_size - 1 else 1 - 0.25 * rank)
    history = []
    try:
        for step in range(len(next(iter(grads.values())))):
            run.step(gradient_batch({name: share * g[step] for name, g in grads.items()}, count))
            history.append(run.weights())
    except DivergedError:
        return {"diverged_at": run.global_step}
    result = {"weights": stacked(history[-4:]), "log": log and log.rows}
    if algorithm == "shampoo":
        states = run.state.optimizer.state.values()
        result["owned"] = sum(len(state["m"]) for state in states)
    return result


if __name__ == "__main__":
    rank, world_size, folder = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    dist.init_process_group(
        "gloo",
        init_method=(folder / "rendezvous").as_uri(),
        rank=rank,
        world_size=world_size,
        timeout=datetime.timedelta(minutes=2),
    )
    results = {name: train(problem, rank, world_size) for name, problem in problems().items()}
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(results))
    dist.barrier()
    dist.destroy_process_group()
