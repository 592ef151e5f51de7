"""Where results lie on disk: the official folder layout, and the names of a trial's files.

<pool>/<submission>/study_<i>/<workload>_<framework>/trial_<k>/
"""

import re
from pathlib import Path
from typing import NamedTuple, Self

from algorithmic_efficiency.config import FRAMEWORKS, RunConfig

# In a trial's folder.
EVALUATION_LOG = "eval_measurements.csv"
FULL_LOG = "measurements.csv"
SUMMARY = "summary.json"
HYPERPARAMETERS = "hparams.json"
# A copy of the code that the trial ran.
SOURCE = "source"

# In the folder of `algoeff study`, beside those of the submissions.
STUDY_RECORDS = ".study"
STUDY_FILE = f"{STUDY_RECORDS}/study.json"
# For each trial, <its folder>.json says what last happened to it.
STUDY_NOTES = f"{STUDY_RECORDS}/trials"
SCORES = "scores"
# In the folder of `algoeff sweep`, which is a study's otherwise.
SWEEP_FILE = f"{STUDY_RECORDS}/sweep.json"
RESULTS = "results"

# What --append_timestamp adds to a folder's name.
TIMESTAMP_FORMAT = "-%Y-%m-%d-%H-%M-%S"
TIMESTAMP = r"-\d{4}(?:-\d\d){5}"
STUDY_FOLDER = re.compile(rf"(study_[0-9]+)({TIMESTAMP})?")
WORKLOAD_FOLDER = re.compile(rf"(.+)_({'|'.join(FRAMEWORKS)})", re.DOTALL)
TRIAL_FOLDER = re.compile(r"trial_([0-9]+)")

_RESERVED = re.compile(
    rf"{SCORES}|(study|trial|checkpoint)_.*|.*\.(log|lock)|.*{TIMESTAMP}", re.IGNORECASE
)


def study_name(study: int) -> str:
    return f"study_{study}"


def workload_name(workload: str, framework: str) -> str:
    return f"{workload}_{framework}"


def trial_name(trial: int) -> str:
    return f"trial_{trial}"


def flags_name(launch: int) -> str:
    """Returns the name of the file with the flags of a trial's launch. Launches count from 0."""
    return f"flags_{launch}.json"


def metadata_name(launch: int) -> str:
    return f"meta_data_{launch}.json"


def workload_folder(config: RunConfig, workload: str) -> Path:
    """Returns the folder that holds a run's trials. `workload` is a name, never a path."""
    experiment = Path(config.experiment_dir, config.experiment_name).expanduser()
    return experiment / workload_name(workload, config.framework)


def trial_lock(trial_folder: Path) -> Path:
    """Returns the lock file that a launch holds while it may write to the trial."""
    return trial_folder.with_name(f".{trial_folder.name}.lock")


def can_name_submission(name: str) -> bool:
    """Returns whether the scorer would read a folder of this name as that submission."""
    return bool(re.fullmatch(r"\w[\w.+ -]{0,99}", name)) and not _RESERVED.fullmatch(name)


class TrialPath(NamedTuple):
    """A trial's place in a pool. As a string, it is the trial's folder relative to the pool."""

    submission: str
    study: int
    workload: str
    framework: str
    trial: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reverses `str`. Raises ValueError for any other text."""
        submission, study, folder, trial = text.split("/")
        workload, _, framework = folder.rpartition("_")
        study_number, trial_number = study.removeprefix("study_"), trial.removeprefix("trial_")
        return cls(submission, int(study_number), workload, framework, int(trial_number))

    @property
    def experiment_name(self) -> str:
        return f"{self.submission}/{study_name(self.study)}"

    def __str__(self) -> str:
        folder = workload_name(self.workload, self.framework)
        return f"{self.experiment_name}/{folder}/{trial_name(self.trial)}"
