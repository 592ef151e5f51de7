"""Narrow speech models overfit a few real utterances, from FLAC files to a WER, in CPU time.

python -m benchmarks.speech_real_data SUBSET_FOLDER [--workloads ...] [--frameworks ...]

SUBSET_FOLDER is one of LibriSpeech's, such as LibriSpeech/test-other. Its eight shortest utterances
are both trained on and evaluated. The exit status is 1 unless each textbook WER is under 0.2.
"""

import argparse
import csv
import json
import shutil
import sys
import tempfile
from pathlib import Path

import soundfile

from algorithmic_efficiency.config import FRAMEWORKS
from algorithmic_efficiency.io import terminal
from benchmarks.timing import algoeff

UTTERANCES, BAR, MAX_STEPS = 8, 0.2, 1000
MODELS = {
    "librispeech_conformer": "width=32,blocks=1,heads=2",
    "librispeech_deepspeech": "width=32,lstm_layers=2,dense_layers=1",
}
SHARED_OPTIONS = f"labels=64,batch_norm_steps=10,step_hint={MAX_STEPS}"
HYPERPARAMETERS = {"learning_rate": 0.006, "warmup_factor": 0.02, "dropout_rate": 0.0}


def copy_shortest(subset: Path, copy: Path) -> int:
    """Returns the most samples that one of them has."""
    found = sorted((soundfile.info(path).frames, path) for path in subset.glob("*/*/*.flac"))
    if len(found) < UTTERANCES:
        sys.exit(f"{subset} has {len(found)} files like SPEAKER/CHAPTER/*.flac, not {UTTERANCES}.")
    for _, path in found[:UTTERANCES]:
        (transcripts,) = path.parent.glob("*.trans.txt")
        (line,) = (t for t in transcripts.read_text().splitlines() if t.startswith(path.stem))
        chapter = copy / path.parent.relative_to(subset)
        chapter.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, chapter)
        with (chapter / transcripts.name).open("a") as file:
            print(line, file=file)
    return found[UTTERANCES - 1][0]


def train(name: str, framework: str, samples: int, scratch: Path) -> tuple[dict[str, str], float]:
    """The last evaluation, and the run's CPU seconds."""
    space = scratch / "space.json"
    space.write_text(json.dumps([HYPERPARAMETERS]))
    seconds = algoeff(
        "run",
        f"--workload={name}",
        f"--workload_options={MODELS[name]},{SHARED_OPTIONS},audio_samples={samples}",
        f"--data_dir={scratch}",
        f"--framework={framework}",
        "--submission_path=nadamw",
        "--tuning_ruleset=external",
        f"--tuning_search_space={space}",
        "--num_tuning_trials=1",
        "--batch_size=4",
        "--eval_period_steps=25",
        f"--max_global_steps={MAX_STEPS}",
        # The official count is the more lenient, so it is held to a lower bar.
        f"--validation_target={BAR / 2}",
        "--eval_splits=validation",
        "--rng_seed=0",
        f"--experiment_dir={scratch}",
        "--experiment_name=proof",
    )
    log = scratch / "proof" / f"{name}_{framework}" / "trial_1" / "eval_measurements.csv"
    with log.open() as file:
        return list(csv.DictReader(file))[-1], seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subset", type=Path)
    parser.add_argument("--workloads", nargs="+", choices=MODELS, default=list(MODELS))
    frameworks = list(FRAMEWORKS)
    parser.add_argument("--frameworks", nargs="+", choices=frameworks, default=frameworks)
    given = parser.parse_args()

    rows, passed = [], True
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "raw", "train-clean-100")
        samples = copy_shortest(given.subset, source)
        flags = f"--source={source}", f"--data_dir={scratch}", "--vocab_size=32"
        algoeff("data", "prepare", "--workload=librispeech_conformer", *flags)
        for name in given.workloads:
            for framework in given.frameworks:
                last, seconds = train(name, framework, samples, Path(scratch))
                rates = [float(last[f"validation/{key}"]) for key in ("textbook_wer", "wer")]
                passed &= rates[0] < BAR
                figures = (f"{rate:.3f}" for rate in rates)
                rows.append((name, framework, last["global_step"], *figures, f"{seconds:.0f} s"))
    header = ("workload", "framework", "steps", "textbook WER", "official WER", "CPU time")
    print(terminal.table(header, rows))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
