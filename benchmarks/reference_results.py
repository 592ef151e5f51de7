"""Makes the reference results of `algoeff compare`, in algorithmic_efficiency/results/reference.

    python -m benchmarks.reference_results [--parallel=N] [ALGORITHM ...]

By default it makes all 13, which takes hours. AdamW comes first, since the others' step costs are
measured against it. The trials stay in runs/reference, so the same command continues. Delete that
folder after a change to a workload.
"""

import argparse
import shutil
import time
from pathlib import Path

from algorithmic_efficiency.api import comparisons
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.results import layout, tuned


def main() -> None:
    everyone = sorted(registry.bundled_algorithms(), key=lambda name: name != tuned.BASELINE)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="*", default=everyone)
    parser.add_argument("--parallel", type=int)
    parser.add_argument("--folder", type=Path, default=Path("runs/reference"))
    arguments = parser.parse_args()
    for name in arguments.algorithms:
        folder, start = arguments.folder / name, time.perf_counter()
        options = {
            "submissions": str(registry.algorithms()[name]),
            "framework": "pytorch",
            "device": "cpu",
            "references": "none" if name == tuned.BASELINE else "shipped",
            "parallel": arguments.parallel,
            "experiment_dir": folder,
        }
        with terminal.reporting():
            if not comparisons.run_comparison(options, whole_ladder=True).succeeded:
                raise SystemExit(1)
        shutil.copy(folder / layout.RESULTS / "tuned" / f"{name}.json", tuned.REFERENCE_FOLDER)
        print(f"{name} is written, after {time.perf_counter() - start:.0f} s.\n", flush=True)


if __name__ == "__main__":
    main()
