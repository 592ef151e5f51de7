"""How much of a sweep's wall time is training and evaluation.

    python -m benchmarks.sweep_speed [pytorch|jax]

A pilot finds the number of steps that makes a trial of ogbg_mini last about 5 seconds. The sweep of
30 such trials is then timed as a whole command, from its start to its report, on all cores. It
needs a machine with nothing else to do.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from algorithmic_efficiency import api
from algorithmic_efficiency.launch import slots

TRIAL_S = 5
PILOT_STEPS = 200


def sweep(folder: Path, framework: str, *flags: str) -> float:
    command = [sys.executable, "-m", "algorithmic_efficiency", "sweep", "--workloads=ogbg_mini"]
    command += [f"--framework={framework}", f"--experiment_dir={folder}", *flags]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main(framework: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        pilot, timed = Path(scratch, "pilot"), Path(scratch, "timed")
        sweep(pilot, framework, "--submissions=adamw", f"--steps={PILOT_STEPS}", "--num_seeds=2")
        first = api.load_results(pilot).trials
        left_s = TRIAL_S - first["accumulated_eval_time"].min()
        steps = max(PILOT_STEPS, round(PILOT_STEPS * left_s / first["submission_s"].min()))
        grid = "--grid=learning_rate=1e-4:1e-2:5", "--num_seeds=3", f"--steps={steps}"
        wall_s = sweep(timed, framework, "--submissions=adamw,lion", *grid)
        trials = api.load_results(timed).trials
        programs = len([*timed.glob(".study/compiled/jit_step-*-cache")])
    useful_s = trials["submission_s"] + trials["accumulated_eval_time"]
    at_once = len(slots.divide("auto", 1, None, None))
    print(
        f"{framework}: {len(trials)} trials of {steps} steps and {useful_s.mean():.1f} s, "
        f"{at_once} at a time, in {wall_s:.1f} s"
    )
    print(f"Training and evaluation: {useful_s.sum() / at_once / wall_s:.1%} of the wall time")
    if framework == "jax":
        print(f"Compiled training steps: {programs}, for 2 submissions")
    for name, own in trials.groupby("submission"):
        seconds = own["submission_s"].tolist()
        print(
            f"{name}: its first trial's seconds are {seconds[0] / statistics.median(seconds):.2f} "
            f"times the median, and all lie within {min(seconds):.2f} to {max(seconds):.2f} s"
        )


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "pytorch")
