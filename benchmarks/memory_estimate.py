"""The memory estimate of `algoeff plan` against measured peaks, and NAdamW's on all nine workloads.

    python -m benchmarks.memory_estimate [--frameworks=jax] [--parts=accuracy]

accuracy: each case trains on this CPU, at a size that takes about a GiB. The measured peak is that
of the process's resident set during a step, less what remains once all arrays have been freed. It
needs Linux with glibc. The goal is an estimate within 15% of it.

full: the plan for one card of 24 GB. The goal is a peak under 22 GiB on every workload.
"""

import argparse
import gc
import json
import os
import sys
from typing import Any

from algorithmic_efficiency import api
from algorithmic_efficiency.backends import process_memory
from algorithmic_efficiency.config import FRAMEWORKS, RunConfig
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading import finding
from algorithmic_efficiency.memory.dry_run import DryRun, context_for
from algorithmic_efficiency.training.process import RunProcess
from benchmarks import timing

# Workload, algorithm, batch size, micro-batches and --workload_options.
CASES = (
    ("criteo1tb", "nadamw", 8192, 1, "vocab_size=262144"),
    ("criteo1tb", "schedule_free", 16384, 4, "vocab_size=262144"),
    ("fastmri", "nadamw", 8, 1, "channels=8,levels=2"),
    ("finewebedu_lm", "nadamw", 4, 1, "width=128,mlp_width=512,layers=2,context=256"),
    ("finewebedu_lm", "muon", 8, 4, "width=128,mlp_width=512,layers=2,context=256"),
    ("imagenet_resnet", "nadamw", 64, 1, "width=16,blocks=1-1-1-1"),
    ("imagenet_vit", "nadamw", 128, 1, "width=96,depth=3"),
    ("librispeech_conformer", "nadamw", 16, 1, "width=64,blocks=1"),
    ("librispeech_deepspeech", "nadamw", 16, 1, "width=64,lstm_layers=3,dense_layers=1"),
    ("ogbg", "shampoo", 512, 1, "rounds=3"),
    ("wmt", "nadamw", 8, 1, "width=128,heads=4,mlp_width=256,layers=2"),
)
TOLERANCE, GIB = 0.15, 2**30


def options_of(case: int, framework: str) -> dict[str, Any]:
    _, _, batch_size, micro_batches, workload_options = CASES[case]
    return {
        "framework": framework,
        "device": "cpu",
        "tuning_ruleset": "self",
        "batch_size": batch_size,
        "eval_batch_size": 1,
        "micro_batches": micro_batches,
        "workload_options": workload_options,
        "torch_compile": False,
    }


def measure(case: int, framework: str) -> float:
    """Returns the GiB that the second step holds at its peak."""
    workload, algorithm, _, micro_batches, _ = CASES[case]
    names = {"submission_path": algorithm, "experiment_dir": "-", "experiment_name": "-"}
    config = RunConfig(workload=workload, **names, **options_of(case, framework))
    with RunProcess(config, os.environ) as process:
        backend, source = process.start_backend(), finding.find_source(algorithm, framework)
        run = DryRun(context_for(config, source, backend, micro_batches), None, decodes=True)
        run.make_model()
        run.make_optimizer()
        for _ in range(2):
            if not process_memory.reset_peak():
                sys.exit("This system cannot reset a process's peak.")
            run.step()
            backend.wait_for_device()
        peak = process_memory.peak_bytes()
        if framework == "jax":
            # The compiled programs stay, since they are not on a device.
            for array in sys.modules["jax"].live_arrays():
                array.delete()
        else:
            del run
        gc.collect()
        process_memory.reset_peak()
        return (peak - process_memory.peak_bytes()) / GIB


def accuracy(frameworks: list[str], cases: list[int]) -> bool:
    rows, errors = [], []
    for framework in frameworks:
        for case in cases:
            workload, algorithm, batch_size, micro_batches, _ = CASES[case]
            options = options_of(case, framework) | {"device_memory_gb": 100, "quiet": True}
            estimated = api.plan(submissions=algorithm, workloads=workload, **options).training_gib[
                0
            ]
            arguments = f"--measure={case}", f"--frameworks={framework}"
            output = timing.python("-m", __spec__.name, *arguments).output
            measured = json.loads(output.splitlines()[-1])
            errors.append(estimated / measured - 1)
            figures = f"{estimated:.3f}", f"{measured:.3f}", f"{errors[-1]:+.1%}"
            rows.append((framework, workload, algorithm, batch_size, micro_batches, *figures))
    header = "framework", "workload", "algorithm", "batch", "micro-batches"
    print(terminal.table((*header, "estimated GiB", "measured GiB", "error"), rows), flush=True)
    return max(map(abs, errors)) <= TOLERANCE


def full(frameworks: list[str]) -> bool:
    rows = []
    for framework in frameworks:
        table = api.plan(
            submissions="nadamw",
            workloads="full",
            benchmark_version="2026",
            framework=framework,
            device_memory_gb=24,
            time_steps=False,
            quiet=True,
        )
        rows += [
            (framework, row.workload, row.micro_batches, f"{row.peak_gib:.1f}", row.fits)
            for row in table.itertuples()
        ]
    print(terminal.table(("framework", "workload", "micro-batches", "peak GiB", "fits"), rows))
    return all(row[-1] for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=list(FRAMEWORKS))
    parts = ["accuracy", "full"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--cases", nargs="+", type=int, default=list(range(len(CASES))))
    parser.add_argument("--measure", type=int, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure is not None:
        print(json.dumps(measure(given.measure, *given.frameworks)))
        return 0
    # Otherwise glibc keeps freed blocks of up to 32 MiB, which would count as in use.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(2**16)
    verdicts = {}
    if "accuracy" in given.parts:
        verdicts["accuracy"] = accuracy(given.frameworks, given.cases)
    if "full" in given.parts:
        verdicts["full"] = full(given.frameworks)
    for part, is_met in verdicts.items():
        print(f"{part}: the goal is {'met' if is_met else 'MISSED'}")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
