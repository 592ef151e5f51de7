"""The tables of docs/laptop.md, from AdamW's reference results and one more run a workload.

python -m benchmarks.laptop_sizes
"""

import math
import statistics
import tempfile

from algorithmic_efficiency import api
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.results import tuned


def with_twice_the_batch(workload: str, run: tuned.TunedRun) -> float:
    with tempfile.TemporaryDirectory() as folder:
        results = api.run(
            submission_path=tuned.BASELINE,
            workload=workload,
            framework="pytorch",
            tuning_search_space=[run.hparams],
            steps=2 * run.steps // 3,
            batch_size=2 * registry.workload(workload).batch_size,
            trial_seed=run.seeds[0],
            experiment_dir=folder,
            experiment_name="twice",
            quiet=True,
        )
        return results.trials["validation/loss"].item()


if __name__ == "__main__":
    for name, own in tuned.references()[tuned.BASELINE].workloads.items():
        usual, ladder = own.runs[0], sorted(own.runs, key=lambda run: run.steps)
        means, spread = [run.mean_loss(own.sign) for run in ladder], statistics.stdev(usual.finals)
        share = spread / ((means[1] - means[3]) / math.log(4))
        print(f"{name}: {', '.join(f'{mean:.4g}' for mean in means)}")
        print(f"  standard deviation {spread:.2g}, or {share:.0%} of the length")
        doubled = with_twice_the_batch(name, usual)
        print(f"  {usual.finals[0]:.4g}, and {doubled:.4g} with twice the batch")
