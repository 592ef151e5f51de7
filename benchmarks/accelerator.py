"""Everything that has to be known of a GPU, in one run.

    python -m benchmarks.accelerator [--device=mps --frameworks=pytorch] [--workloads=wmt,ogbg]

1. `algoeff doctor` finds nothing, on all visible cards. The other parts use the first.
2. The full-size workloads give the reference outputs, and early batches arrive unharmed.
3. Each mini reaches its target there, with the best baseline of its calibration.
4. Each full-size step is timed against the device's limits.

A part that fails does not stop the others. The exit status is 1 if any did. docs/doctor.md says
what to install.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from algorithmic_efficiency.io import terminal
from benchmarks import workload_speed
from tests.harness import Records, calibrated_baseline, run_arguments
from tests.support import ROOT


def passes_doctor(frameworks: list[str], device: str, environment: dict[str, str]) -> bool:
    command = [sys.executable, "-m", "algorithmic_efficiency", "doctor", f"--device={device}"]
    command += [f"--framework={frameworks[0]}"] if len(frameworks) == 1 else []
    return subprocess.run(command, env=environment).returncode == 0


def passes_tests(workloads: list[str], frameworks: list[str]) -> bool:
    tests = f"(reference_outputs and (mnist or cifar or {' or '.join(workloads)})) or placed_ahead"
    command = [
        *(sys.executable, "-m", "pytest", "-q", "-m", "slow or not slow"),
        *("-k", f"({tests}) and ({' or '.join(frameworks)})"),
        *("tests/test_models.py", "tests/test_device_path.py"),
    ]
    return subprocess.run(command, cwd=ROOT).returncode == 0


def reaches_target(mini: str, framework: str, device: str) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as folder:
        settings = calibrated_baseline(Path(folder), mini)
        arguments = run_arguments(Path(folder), framework=framework, device=device, **settings)
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        if done.returncode:
            print(done.stderr, file=sys.stderr)
            return mini, framework, "failed", "-", "-"
        summary = Records(Path(folder)).summary
    spent = str(summary["global_step"]), f"{summary['submission_s']:.1f}"
    return mini, framework, summary["status"], *spent


def main() -> int:
    with_all_cards = dict(os.environ)
    given = workload_speed.start(__doc__, "cuda")
    verdicts = {"doctor": passes_doctor(given.frameworks, given.device, with_all_cards)}
    verdicts["reference outputs"] = passes_tests(given.workloads, given.frameworks)

    minis = [f"{name}_mini" for name in ("mnist", *given.workloads)]
    rows = [reaches_target(mini, f, given.device) for mini in minis for f in given.frameworks]
    print(terminal.table(("mini", "framework", "status", "steps", "seconds"), rows), flush=True)
    verdicts["minis"] = all(row[2] == "reached" for row in rows)

    verdicts["full-size steps"] = workload_speed.report(given)
    for part, passed in verdicts.items():
        print(f"{part} on {given.device}: {'passed' if passed else 'FAILED'}")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
