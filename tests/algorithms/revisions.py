"""Records how each revision of a bundled algorithm trains.

Trials and studies know a bundled algorithm by its name and the `REVISION` in its `__init__.py`.
After a change to what an algorithm computes, to its hyperparameters or to its search space, raise
that number and add a record of the new revision:

  python -m tests.algorithms.revisions nadamw

A change to shared code needs this for every algorithm that it affects.
"""

import argparse
import importlib
import json
from pathlib import Path

from algorithmic_efficiency.submissions._shared.batches import BATCH_SIZES
from tests.algorithms import driver

RECORDS = Path(__file__).with_name("revision_records")
SELF_TUNING = "self_tuning"
POINTS = tuple(f"point_{number}" for number in range(1, 6))
# Long enough for Shampoo's first preconditioner, and to pass the end of the schedule.
STEPS = {"shampoo": 130}
DEFAULT_STEPS = 24


def revision(algorithm):
    return importlib.import_module(f"algorithmic_efficiency.submissions.{algorithm}").REVISION


def record_path(algorithm, folder=RECORDS):
    return folder / f"{algorithm}_{revision(algorithm)}.json"


def measure(algorithm, framework, setting):
    """Trains a tiny model. Returns the hyperparameters, and how far each weight has moved.

    Self-tuning gets a regression with batch norm, where it matters at which weights the gradient
    is computed. The search space gets fixed gradients, on which no learning rate is unstable.
    """
    steps, toys = STEPS.get(algorithm, DEFAULT_STEPS), driver.toys(framework)
    step_hint = steps - 2
    init, grads = driver.random_problem({"in": (3, 4), "out": (4,)}, steps)
    if setting == SELF_TUNING:
        run = driver.Run(algorithm, toys.Normalised(init, step_hint), None)
        _, data = driver.random_problem({"inputs": (8, 3), "targets": (8,)}, steps, seed=1)
        for step in range(steps):
            run.step({name: rows[step] for name, rows in data.items()})
    else:
        point = dict(zip(POINTS, driver.points_of(algorithm), strict=True))[setting]
        run = driver.Run(algorithm, toys.Linear(init, step_hint), point)
        run.follow(grads)
    weights = run.weights()
    moved = [float(f"{x:.7g}") for name in init for x in (weights[name] - init[name]).ravel()]
    return run.workload.recorded_hyperparameters, moved


def batch_sizes(algorithm, framework):
    get_batch_size = driver.submission(algorithm, framework).get_batch_size
    return {workload: get_batch_size(workload) for workload in BATCH_SIZES}


def make_record(algorithm):
    """Hyperparameters and batch sizes are stored once: both frameworks must have the same."""
    record = {"batch_sizes": batch_sizes(algorithm, "pytorch")}
    for setting in (SELF_TUNING, *POINTS):
        for framework in driver.FRAMEWORKS:
            hyperparameters, moved = measure(algorithm, framework, setting)
            record.setdefault(f"{setting}/hyperparameters", hyperparameters)
            record[f"{setting}/{framework}"] = moved
    return record


def main():
    parser = argparse.ArgumentParser(description="Records the current revision of algorithms.")
    parser.add_argument("algorithms", nargs="+", choices=driver.ALGORITHMS)
    parser.add_argument("--folder", type=Path, default=RECORDS)
    arguments = parser.parse_args()
    paths = {name: record_path(name, arguments.folder) for name in arguments.algorithms}
    for name, path in paths.items():
        if path.exists():
            parser.error(
                f"Revision {revision(name)} of {name} is already recorded in {path}. If the "
                f"algorithm has changed, raise REVISION in submissions/{name}/__init__.py."
            )
    for name, path in paths.items():
        lines = [f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in make_record(name).items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(f"Wrote {path}.")


if __name__ == "__main__":
    main()
