"""What a step costs in four micro-batches, as a multiple of the whole batch's CPU time.

    python -m benchmarks.micro_batch_speed [pytorch|jax] [MINI ...] [--size=N]

Each mini trains with NAdamW, and a micro-batch is N times its usual batch. With N = 1, much of a
pass is the framework's overhead, which every micro-batch pays again. "Recomputing" is the same step
without accumulation, as an official submission would take it. The three ways take turns, and each
figure is from the quickest step of its kind.
"""

import argparse
import math
import os

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading import finding, registry
from algorithmic_efficiency.memory.dry_run import DryRun, context_for
from algorithmic_efficiency.training.process import RunProcess
from benchmarks import timing

COUNT, TURNS = 4, 7
DEFAULT_SIZES = {"pytorch": 16, "jax": 1}


def measure(framework: str, workload: str, usual_batches: int) -> tuple[str, ...]:
    unused = dict.fromkeys(("submission_path", "experiment_dir", "experiment_name"), "unused")
    size = COUNT * usual_batches * registry.workload(workload).batch_size
    config = RunConfig(
        workload=workload, framework=framework, tuning_ruleset="self", batch_size=size, **unused
    )
    source, runs = finding.find_source("nadamw", framework), []
    with RunProcess(config, os.environ) as process:
        for count, recomputes in ((1, False), (COUNT, False), (COUNT, True)):
            # Each way has a backend of its own, since that holds the number of micro-batches.
            backend = registry.start_backend(config, process.start_backend().topology)
            run = DryRun(context_for(config, source, backend, count), None, decodes=True)
            if recomputes:
                run.workload.__class__ = type(
                    "Workload", (type(run.workload),), {"accumulates": False}
                )
            run.make_model()
            run.make_optimizer()
            runs.append(run)
        least = [math.inf] * len(runs)
        for _ in range(TURNS):
            for number, run in enumerate(runs):
                run.place_next_batch()
                seconds = timing.cpu_seconds(lambda r=run: (r.step(), backend.wait_for_device()), 1)
                least[number] = min(least[number], seconds)
    whole, divided, recomputed = least
    accumulated = f"{divided / whole:.2f}" if runs[1].workload.accumulates else "-"
    return workload, f"{1000 * whole:.0f} ms", accumulated, f"{recomputed / whole:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", nargs="?", default="pytorch", choices=DEFAULT_SIZES)
    parser.add_argument("minis", nargs="*", default=rules.SUITES["mini"].workloads)
    parser.add_argument("--size", type=int, metavar="N")
    given = parser.parse_args()
    size = given.size or DEFAULT_SIZES[given.framework]
    rows = [measure(given.framework, name, size) for name in given.minis]
    print(terminal.table(("workload", "whole batch", "accumulating", "recomputing"), rows))
