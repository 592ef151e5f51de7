"""summary.json: which trial a folder holds, and how far it has come."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files, text
from algorithmic_efficiency.results import identity_v1, layout
from algorithmic_efficiency.results.dependencies import Dependency
from algorithmic_efficiency.results.identity import Identity
from algorithmic_efficiency.rules import seeds

FORMAT_VERSION = 3
LIMIT_MIB = 16
COSTS = ("optimizer_state_bytes", "peak_memory_bytes", "optimizer_share")
_REMEDY = "The file is damaged. Restore it, or choose another --experiment_name."

# "finished" is the end of a trial that has no target, or is not evaluated. "unfinished" is that of
# one that --max_global_steps stopped before its target, or the end of its budget or its --steps.
Status = Literal[
    "running",
    "reached",
    "missed",
    "unfinished",
    "beaten",
    "finished",
    "diverged",
    "failed",
    "interrupted",
]
EndReason = Literal[
    "targets", "budget", "submission", "max_global_steps", "beaten", "diverged", "hung"
]


@dataclasses.dataclass(kw_only=True)
class Summary:
    # The k of the folder trial_<k>.
    trial: int
    # The run's base seed: --rng_seed, or the number drawn in its place.
    rng_seed: int
    # Sets the initial weights, the order of the batches and all other randomness.
    seed: int
    # The point of the search space, as the submission gets it. None under self-tuning.
    point: dict[str, Any] | None
    # The point, together with any other settings that the submission says it has used.
    hyperparameters: dict[str, Any] | None
    # What has to stay the same when the trial is resumed.
    identity: Identity
    # The files and packages that it has used so far, which have to stay the same too.
    dependencies: list[Dependency] = dataclasses.field(default_factory=list)
    launches: int = 0
    status: Status = "running"
    end_reason: EndReason | None = None
    error: str | None = None
    global_step: int = 0
    best_validation_value: float | None = None
    time_to_target_s: float | None = None
    steps_to_target: int | None = None
    # To notice a log that has been changed. None in a summary that was written in version 1.
    evaluation_count: int | None = None
    evaluation_checksum: str | None = None
    submission_s: float = 0.0
    input_wait_s: float = 0.0
    evaluation_s: float = 0.0
    logging_s: float = 0.0
    # The CPU time of all threads of the first rank during `submission_s`.
    submission_cpu_s: float = 0.0
    # The time in init_optimizer_state at the first launch, which the rules do not charge.
    init_optimizer_state_s: float | None = None
    # These three are None where they are unknown, as in a summary from before version 3. With
    # several ranks, each is the largest. First, the arrays in the state, without the model's.
    optimizer_state_bytes: int | None = None
    # Of a GPU, or else of the process, over all launches.
    peak_memory_bytes: int | None = None
    # The part of the time on the clock that the optimizer's update took, from 0 to 1.
    optimizer_share: float | None = None
    # Reasons to distrust the seconds, each as a sentence.
    clock_warnings: list[str] = dataclasses.field(default_factory=list)
    # The run in Weights & Biases, which every launch continues.
    wandb_id: str | None = None

    @property
    def score_s(self) -> float:
        return math.inf if self.time_to_target_s is None else self.time_to_target_s

    def is_finished(self, config: RunConfig) -> bool:
        """Returns False for a trial that a flag cut short, if `config` lets it go further."""
        if self.end_reason == "max_global_steps":
            return self.global_step >= (config.max_global_steps or math.inf)
        if self.end_reason == "beaten":
            return config.stop_when_beaten
        return self.end_reason is not None

    def write(self, folder: Path) -> None:
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        json_files.write(folder / layout.SUMMARY, fields)


@dataclasses.dataclass
class _Version1:
    """The fields that version 2 derives its new ones from."""

    trial: int
    rng_seed: int
    hyperparameters: dict[str, Any] | None
    identity: dict[str, Any]


def read(folder: Path) -> Summary | None:
    """Returns the summary of the trial in `folder`, or None if it has none."""
    path = folder / layout.SUMMARY
    try:
        fields = json_files.read(
            path, dict[str, Any], limit_mib=LIMIT_MIB, newest_version=FORMAT_VERSION, remedy=_REMEDY
        )
    except text.MissingFileError:
        return None
    if fields.get("format_version") == 1:
        fields |= _new_fields(json_files.validate(fields, _Version1, path, remedy=_REMEDY), folder)
        fields["status"] = status_of(fields)
    return json_files.validate(fields, Summary, path, remedy=_REMEDY)


def status_of(fields: Mapping[str, Any]) -> Any:
    """Returns the status in a summary of any version. Version 1 called "unfinished" a miss."""
    is_cut_off = (fields.get("status"), fields.get("end_reason")) == ("missed", "max_global_steps")
    return "unfinished" if is_cut_off else fields.get("status")


def _new_fields(old: _Version1, folder: Path) -> dict[str, Any]:
    identity = identity_v1.with_stable_keys(old.identity)
    workload, device = identity.get("workload"), identity.get("device")
    identity = identity_v1.with_precision(identity, workload, device)
    with contextlib.suppress(InputError):
        metadata = json_files.read(folder / layout.metadata_name(0), dict[str, Any])
        identity |= {key: metadata.get(name) for key, name in identity_v1.KEYS_IN_METADATA.items()}
        identity["torch_compile"] = bool(identity["torch_compile"])
    return {
        "seed": seeds.of_trial(old.rng_seed, old.trial),
        "point": old.hyperparameters,
        "identity": identity,
    }


def fastest_of_others(folder: Path) -> tuple[float, float]:
    """Returns the fewest seconds, and the fewest steps, in which a sibling trial hit the target."""
    others = [read(other) for other in folder.parent.glob("trial_*") if other != folder]
    hits = [(o.score_s, o.steps_to_target) for o in others if o and o.steps_to_target is not None]
    seconds, steps = zip((math.inf, math.inf), *hits, strict=True)
    return min(seconds), min(steps)
