"""Narrow text models on real data, from raw files to a validation score, in CPU time.

python -m benchmarks.text_real_data wmt MULTI30K_FOLDER [FRAMEWORK...]
python -m benchmarks.text_real_data finewebedu_lm DOCUMENTS.jsonl [FRAMEWORK...]

Translation must reach a BLEU of 10, and the language model must beat the perplexity of a unigram
model. The exit status is 1 if one does not.
"""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import FRAMEWORKS
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.io import terminal
from benchmarks.timing import algoeff

PREPARE_FLAGS = {"wmt": ["--vocab_size=2000"], "finewebedu_lm": []}
RUN_FLAGS = {
    "wmt": [
        "--workload_options=width=128,heads=4,mlp_width=256,layers=1,max_length=80,step_hint=2000",
        "--batch_size=8",
        "--eval_period_steps=1000",
        "--max_global_steps=2000",
    ],
    "finewebedu_lm": [
        "--workload_options=width=32,heads=2,mlp_width=128,layers=1,context=64,step_hint=600",
        "--batch_size=4",
        "--eval_batch_size=2",
        "--eval_period_steps=600",
        "--max_global_steps=600",
    ],
}
HYPERPARAMETERS = {"learning_rate": 0.007, "warmup_factor": 0.05, "dropout_rate": 0.0}


def unigram_perplexity(data: Prepared) -> float:
    """With the additive smoothing that suits the validation split best, so it is a hard bar."""
    counts = np.bincount(data.array("train/tokens"), minlength=data.info["vocab_size"])
    seen = counts[data.array("validation/tokens")]
    return min(
        float(np.exp(-np.log((seen + added) / (counts + added).sum()).mean()))
        for added in np.geomspace(0.01, 10, 31)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=RUN_FLAGS)
    parser.add_argument("source")
    parser.add_argument("frameworks", nargs="*", default=list(FRAMEWORKS))
    given = parser.parse_args()
    name, rows = given.workload, []
    metric = rules.default_version(name).goals[name].metric

    with tempfile.TemporaryDirectory() as scratch:
        shared = [f"--workload={name}", f"--data_dir={scratch}"]
        algoeff("data", "prepare", *shared, f"--source={given.source}", *PREPARE_FLAGS[name])
        bar = 10 if name == "wmt" else unigram_perplexity(Prepared(Path(scratch, "algoeff", name)))
        space = Path(scratch, "space.json")
        space.write_text(json.dumps([HYPERPARAMETERS]))
        for framework in given.frameworks:
            seconds = algoeff(
                "run",
                *shared,
                *RUN_FLAGS[name],
                f"--framework={framework}",
                "--submission_path=nadamw",
                "--tuning_ruleset=external",
                f"--tuning_search_space={space}",
                "--num_tuning_trials=1",
                f"--validation_target={bar}",
                "--eval_splits=validation",
                "--notorch_compile",
                "--rng_seed=0",
                f"--experiment_dir={scratch}",
                f"--experiment_name={framework}",
            )
            (log,) = Path(scratch, framework).glob("*/trial_1/eval_measurements.csv")
            *_, last = csv.DictReader(log.read_text().splitlines())
            rows.append(
                (framework, last["global_step"], float(last[f"validation/{metric}"]), seconds)
            )

    header = ("framework", "steps", f"validation {metric}", "to beat", "CPU seconds")
    cells = [(f, steps, f"{value:.2f}", f"{bar:.2f}", f"{s:.0f}") for f, steps, value, s in rows]
    print(terminal.table(header, cells))
    sign = 1 if rules.higher_is_better(metric) else -1
    return int(not all(sign * (value - bar) > 0 for _, _, value, _ in rows))


if __name__ == "__main__":
    sys.exit(main())
