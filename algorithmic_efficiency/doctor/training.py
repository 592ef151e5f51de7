"""Whether a short run learns, and goes on after a stop as it would have without one."""

import csv
import dataclasses
import math

from algorithmic_efficiency.check.results import Result, found, passed
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.doctor.device import Devices
from algorithmic_efficiency.doctor.processes import Processes
from algorithmic_efficiency.launch.tasks import RunTask
from algorithmic_efficiency.results import layout

# The one mini whose data needs no package but NumPy.
_WORKLOAD = "finewebedu_lm_mini"
_STEPS, _STOP_STEP = 100, 50
_LEAST_FALL = 0.05
# How far the resumed run's loss may be from the unbroken one's, relative to what the loss fell
# after the stop. A GPU adds in an order that changes from run to run.
MAX_GAP_ON_CPU, MAX_GAP_ON_GPU = 1e-5, 2e-3


def check(processes: Processes, devices: Devices, submission: str = "nadamw") -> Result:
    """Trains once without a break, and once in two processes with a checkpoint between them."""
    folder = processes.new_folder()
    unbroken = RunConfig(
        submission_path=submission,
        workload=_WORKLOAD,
        framework=processes.framework,
        device=devices.type,
        # As most full-size workloads do. It needs Triton and a C compiler, which may be missing.
        torch_compile=devices.type == "cuda" and processes.framework == "pytorch",
        data_dir=str(folder),
        experiment_dir=str(folder),
        experiment_name="unbroken",
        tuning_ruleset="self",
        hparams=("learning_rate=0.01",),
        steps=_STEPS,
        eval_splits=("validation",),
        rng_seed=0,
    )
    broken = dataclasses.replace(unbroken, experiment_name="resumed")
    processes.run(RunTask(unbroken))
    expected = _validation_losses(unbroken)
    first, last = expected[min(expected)], expected[max(expected)]
    if not (last < (1 - _LEAST_FALL) * first and last < expected[_STOP_STEP]):
        return found(f"{_WORKLOAD} does not learn: its loss goes from {first:.4g} to {last:.4g}.")

    processes.run(RunTask(dataclasses.replace(broken, max_global_steps=_STOP_STEP)))
    processes.run(RunTask(dataclasses.replace(broken, resume_last_run=True)))
    if f"Resuming after step {_STOP_STEP}." not in processes.outputs[-1]:
        return found(f"A run that was stopped after step {_STOP_STEP} did not resume there.")
    resumed = _validation_losses(broken)
    gaps = [abs(resumed.get(step, math.inf) - loss) for step, loss in expected.items()]
    allowed = MAX_GAP_ON_CPU if devices.type == "cpu" else MAX_GAP_ON_GPU
    outcome = f"Resumed after step {_STOP_STEP}, it differs by {max(gaps):.2g}"
    if not all(gap <= allowed * (expected[_STOP_STEP] - last) for gap in gaps):
        return found(f"{outcome} from an unbroken run's loss, which is more than rounding.")
    return passed(f"In {_STEPS} steps the loss falls from {first:.2f} to {last:.2f}. {outcome}.")


def _validation_losses(config: RunConfig) -> dict[int, float]:
    trial = layout.workload_folder(config, _WORKLOAD) / layout.trial_name(1)
    with (trial / layout.EVALUATION_LOG).open(newline="") as file:
        rows = list(csv.DictReader(file))
    return {int(row["global_step"]): float(row["validation/loss"] or math.nan) for row in rows}
