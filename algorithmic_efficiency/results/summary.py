"""summary.json: what a trial is, and how it stands."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any, Literal

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files

FORMAT_VERSION = 1
FILE_NAME = "summary.json"

# "finished" is the end of a trial that has no target, or is not evaluated.
Status = Literal[
    "running", "reached", "missed", "beaten", "finished", "diverged", "failed", "interrupted"
]
EndReason = Literal["targets", "budget", "submission", "max_global_steps", "beaten", "diverged"]


@dataclasses.dataclass(kw_only=True)
class Summary:
    trial: int
    # --rng_seed, or the number drawn in its place. The trial's own seed follows from it.
    rng_seed: int
    hyperparameters: dict[str, Any] | None
    # What has to stay the same when the trial is resumed.
    identity: dict[str, Any]
    launches: int = 0
    status: Status = "running"
    end_reason: EndReason | None = None
    error: str | None = None
    global_step: int = 0
    best_validation_value: float | None = None
    time_to_target_s: float | None = None
    steps_to_target: int | None = None
    submission_s: float = 0.0
    input_wait_s: float = 0.0
    evaluation_s: float = 0.0
    logging_s: float = 0.0

    @property
    def score_s(self) -> float:
        return math.inf if self.time_to_target_s is None else self.time_to_target_s

    def is_finished(self, config: RunConfig) -> bool:
        """A trial that a flag cut short goes on once that flag allows it."""
        if self.end_reason == "max_global_steps":
            return self.global_step >= (config.max_global_steps or math.inf)
        if self.end_reason == "beaten":
            return config.stop_when_beaten
        return self.end_reason is not None

    def write(self, folder: Path) -> None:
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        json_files.write(folder / FILE_NAME, fields)


def read(folder: Path) -> Summary | None:
    path = folder / FILE_NAME
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("format_version") > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer release. Upgrade to read it.")
        return Summary(**fields)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Restore it, or choose another --experiment_name."
        ) from None


def best_of_others(folder: Path) -> tuple[float, float]:
    """The fewest seconds and steps to the target among the other trials of this one's study."""
    others = [read(other) for other in folder.parent.glob("trial_*") if other != folder]
    hits = [(o.score_s, o.steps_to_target) for o in others if o and o.steps_to_target is not None]
    seconds, steps = zip((math.inf, math.inf), *hits, strict=True)
    return min(seconds), min(steps)
