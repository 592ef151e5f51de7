"""What `algoeff compare` has found for one optimizer, which is also the references' format."""

import dataclasses
import math
import statistics
from pathlib import Path
from typing import Any

from algorithmic_efficiency.io import json_files

FORMAT_VERSION = 1
REFERENCE_FOLDER = Path(__file__).with_name("reference")
BASELINE = "adamw"
# The lengths at which the baseline is tuned, as multiples of the comparison's.
LADDER = (0.25, 0.5, 1, 2, 4)
# The hyperparameters that are tuned besides the rate and the warm-up, under each of their names.
STANDARD_NAMES = {
    "weight_decay": ("weight_decay",),
    "beta1": ("one_minus_beta1", "beta1", "momentum"),
    "beta2": ("one_minus_beta2", "beta2"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuningTrial:
    steps: int
    # What the search has changed from the starting point.
    changes: dict[str, Any]
    # The metric at the end. None if the trial has diverged or crashed.
    value: float | None
    error: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TunedRun:
    """One optimizer at one length: its tuning on one seed, and its winner on new ones."""

    steps: int
    # Empty for a submission that has nothing to tune.
    trials: list[TuningTrial]
    # The winner, as the search's changes, and as all that --hparams needs to repeat it.
    changes: dict[str, Any]
    hparams: dict[str, Any]
    # Every hyperparameter's value at the starting point.
    start: dict[str, Any]
    seeds: list[int]
    # The metric at the end on each seed. None where the trial has diverged.
    finals: list[float | None]
    # The metric at these steps, on each seed that has not diverged.
    curve_steps: list[int]
    curves: list[list[float]]
    # How many a trial has drawn.
    examples: float
    # The time of a step over that of the baseline's, on the same machine.
    step_cost: float | None = None
    optimizer_state_bytes: int | None = None
    peak_memory_bytes: int | None = None

    def losses(self, sign: int) -> list[float]:
        """Returns `finals` so that lower is better, with infinity where a trial has diverged."""
        return [math.inf if value is None else -sign * value for value in self.finals]

    def mean_loss(self, sign: int) -> float:
        return statistics.fmean(self.losses(sign))


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkloadRuns:
    data_hash: str | None
    # A column of the logs, and 1 if higher is better or else -1.
    metric: str
    sign: int
    # The comparison's length comes first. Only the baseline has others.
    runs: list[TunedRun]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TunedSubmission:
    name: str
    submission_hash: str
    framework: str
    rng_seed: int
    # The processor or the GPU, and the framework's version.
    machine: str
    workloads: dict[str, WorkloadRuns]

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        json_files.write(folder / f"{self.name}.json", fields)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compared:
    """All that one command has found."""

    baseline: TunedSubmission
    # Those that were asked for.
    submissions: list[TunedSubmission]
    # The other bundled algorithms that have results on all the workloads.
    rivals: list[TunedSubmission]
    # For each workload whose ladder is a reference: its value there, and that of the rerun here.
    confirmations: dict[str, tuple[float, float]]
    # The names of those whose results were computed by this command.
    computed: list[str]
    warnings: list[str]


def read(path: Path) -> TunedSubmission:
    return json_files.read(path, TunedSubmission, limit_mib=16, newest_version=FORMAT_VERSION)


def references() -> dict[str, TunedSubmission]:
    """Returns the results that ship with the package, by the bundled algorithm's name."""
    return {path.stem: read(path) for path in sorted(REFERENCE_FOLDER.glob("*.json"))}
