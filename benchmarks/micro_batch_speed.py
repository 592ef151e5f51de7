"""What a step costs in four micro-batches, as a multiple of the whole batch's CPU time.

    python -m benchmarks.micro_batch_speed [pytorch|jax] [MINI ...]

Each mini trains with NAdamW at four times its batch size, so a micro-batch is its usual batch.
"Recomputing" is the same step without accumulation, as an official submission would take it. The
three ways take turns, and each figure is from the quickest step of its kind.
"""

import math
import os
import sys

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading import finding, registry
from algorithmic_efficiency.memory.dry_run import DryRun, context_for
from algorithmic_efficiency.training.process import RunProcess
from benchmarks import timing

COUNT, TURNS = 4, 7


def measure(framework: str, workload: str) -> tuple[str, ...]:
    unused = dict.fromkeys(("submission_path", "experiment_dir", "experiment_name"), "unused")
    size = COUNT * registry.workload(workload).batch_size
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
    framework, *names = sys.argv[1:] or ["pytorch"]
    rows = [measure(framework, name) for name in names or rules.SUITES["mini"].workloads]
    print(terminal.table(("workload", "whole batch", "accumulating", "recomputing"), rows))
