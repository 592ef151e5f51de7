"""`make demo`: three algorithms race to a target on real molecules, and get a score and a report.

Each has the settings that `algoeff compare` found for it, with the same budget of tuning trials.

    python -m benchmarks.demo FOLDER [pytorch|jax]
"""

import statistics
import sys
from pathlib import Path

from algorithmic_efficiency import api
from algorithmic_efficiency.results import tuned

ALGORITHMS = ("schedule_free", "shampoo", "nadamw")
WORKLOAD = "graph_laptop"
STUDIES = 3


def main(folder: Path, framework: str = "pytorch") -> None:
    runs = {name: own.workloads[WORKLOAD].runs for name, own in tuned.references().items()}
    # What tuned AdamW ends with if it gets half the steps.
    (half,) = (run for run in runs["adamw"] if run.steps == runs["adamw"][0].steps // 2)
    target = round(statistics.fmean(half.losses(sign=-1)), 4)
    for study in range(STUDIES):
        for name in ALGORITHMS:
            (trial,) = api.run(
                submission_path=name,
                workload=WORKLOAD,
                framework=framework,
                tuning_ruleset="self",
                hparams=runs[name][0].hparams,
                validation_target=target,
                eval_period_steps=5,
                rng_seed=study,
                save_checkpoints=False,
                experiment_dir=folder / "logs",
                experiment_name=f"{name}/study_{study}",
                quiet=True,
            ).trials.itertuples()
            print(f"{name}, seed {study}: {trial.status} after {trial.global_step} steps")
    api.score(
        submission_directory=folder / "logs",
        output_dir=folder / "scores",
        score_on="steps",
        compute_performance_profiles=True,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
