"""The options of `algoeff study` and `algoeff calibrate`, which start many runs."""

import dataclasses
import functools
from typing import Any, ClassVar

from algorithmic_efficiency import rules
from algorithmic_efficiency.config.fields import REQUIRED, option
from algorithmic_efficiency.config.run import (
    MAX_STEPS,
    MAX_TRIALS,
    RaceOptions,
    RunConfig,
    TrainingOptions,
    rule_option,
    saving_option,
    sets_step_hint,
    tuning_option,
)
from algorithmic_efficiency.errors import InputError

_launch_option = functools.partial(option, section="Where trials run")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ManyTrialsOptions(TrainingOptions):
    """The options of every command that runs trials in processes of their own."""

    experiment_dir: str = option(REQUIRED, "The folder that gets all the results.")

    rng_seed: int = tuning_option(
        0, "Base seed. Sets each trial's seed, and which points of a search space it gets."
    )
    save_intermediate_checkpoints: bool = saving_option(
        False, "Keep every checkpoint. If off, earlier ones are deleted."
    )

    ranks: int = _launch_option(1, "Devices for each trial.", minimum=1, maximum=65_536)
    jax_process_per_device: bool = _launch_option(
        False, "Give each of a JAX trial's devices a process, to make its batches faster."
    )
    cores_per_trial: int | None = _launch_option(
        None,
        "CPU cores for each trial. By default one for each rank, or with GPUs an equal share. "
        "On Slurm, that share is 8 for each GPU.",
        minimum=1,
    )
    parallel: int | None = _launch_option(
        None, "The most trials to run at once. By default, as many as fit.", minimum=1
    )
    slurm: bool = _launch_option(False, "Send the trials to Slurm as a job array.")
    slurm_options: tuple[str, ...] = _launch_option(
        (), "Options for sbatch, as in partition=gpu,gpus-per-node=4."
    )
    retry_failed: bool = option(False, "Run failed trials again, from their last checkpoints.")
    smoke_test: bool = option(
        True, "Train each new submission for two steps first, to find mistakes early."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.slurm_options and not self.slurm:
            raise InputError("--slurm_options is for --slurm. Add that, or drop it.")
        if self.jax_process_per_device and self.slurm:
            raise InputError(
                "--slurm starts one JAX process on each node. Drop --jax_process_per_device, or "
                "drop --slurm and run this command inside a job of one node."
            )

    def run_config(self, **changes: Any) -> RunConfig:
        """Returns the config of a run: the options that it shares with this one, and `changes`."""
        shared = {name: value for name, value in vars(self).items() if name in RunConfig.options()}
        # These commands have meanings of their own for --steps.
        shared.pop("steps", None)
        return RunConfig(**shared | changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContestOptions(ManyTrialsOptions):
    """The options of the commands that run several submissions on several workloads."""

    submissions: tuple[str, ...] = option(
        REQUIRED,
        "The competitors. Each is a bundled algorithm's name, a path, or an optimizer such as "
        "torch.optim:RAdam or mine.py:MyOptimizer. Put NAME= before one to choose its name in the "
        "results.",
    )
    workloads: tuple[str, ...] = option(
        REQUIRED,
        f"Names of workloads, your own .py files or folders, or suites: {', '.join(rules.SUITES)}.",
    )
    dry_run: bool = option(
        False, "Print the plan and its worst-case cost, check data and submissions, and stop."
    )
    status: bool = option(
        False, "Show the progress of the trials in --experiment_dir. Needs no other option."
    )
    wait: bool = _launch_option(
        True, "Wait for Slurm's jobs and write the report. If off, return once they are sent."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchOptions(ManyTrialsOptions):
    """The options of the commands that tune in a search space."""

    num_tuning_trials: int = tuning_option(
        rules.EXTERNAL_TRIALS_PER_STUDY,
        "How many points of a search space each study tries.",
        minimum=1,
        maximum=MAX_TRIALS,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyConfig(ContestOptions, SearchOptions, RaceOptions):
    """Runs every submission on every workload, then writes the leaderboard and the report.

    Run the same command again to continue it. If you add submissions, workloads or studies, only
    the new trials run.

    For example:
      algoeff study --submissions=nadamw,my_optimizer.py --workloads=mini --framework=pytorch \\
          --tuning_ruleset=self --num_studies=3 --experiment_dir=runs/race
    """

    command: ClassVar = "study"

    num_studies: int | None = tuning_option(
        None,
        "How many times to repeat everything with new seeds. The score uses the median. "
        "By default, the number that the rules ask for.",
        minimum=1,
        maximum=1000,
    )
    tuning_search_space: str | list[Any] | dict[str, Any] | None = tuning_option(
        None, "A JSON file of points or ranges, for submissions whose folder has none."
    )
    score_on: str = option(
        "seconds", "Whether to rank by time or by steps.", choices=("seconds", "steps")
    )
    validation_only: bool = rule_option(
        False, "Evaluate only the validation split, and stop at its target."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation_only:
            object.__setattr__(self, "eval_splits", ("validation",))
        if self.tuning_ruleset == "self":
            object.__setattr__(self, "num_tuning_trials", 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CalibrationConfig(SearchOptions):
    """Finds a target, a budget, a step hint and an evaluation period by tuning baselines.

    Pass the file that it writes to run, study and score as --workload_targets. Run the same
    command again to continue it.

    For example:
      algoeff calibrate --workload=ogbg_custom --data_dir=~/data --framework=pytorch \\
          --experiment_dir=runs/calibration --output=tox21.json
    """

    command: ClassVar = "calibrate"

    workload: str = option(REQUIRED, "A workload's name, or your own .py file or folder.")
    output: str | None = option(
        None, "The targets file to write or add to. By default, targets.json in --experiment_dir."
    )
    baselines: tuple[str, ...] = tuning_option(
        ("adamw", "nadamw", "nesterov", "heavy_ball"),
        "The algorithms to tune, each of which needs a search space. An optimizer that is named "
        "as MODULE:NAME runs at its defaults. "
        "AlgoPerf set its own targets with the default four.",
    )
    num_seeds: int = tuning_option(
        5, "How many seeds to rerun each of the two best baselines on.", minimum=2, maximum=1000
    )
    steps: int | None = option(
        None,
        "The longest budget to consider. By default, the workload's step hint.",
        minimum=1,
        maximum=MAX_STEPS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require({"baselines": self.baselines})
        if sets_step_hint(self.workload_options):
            raise InputError(
                "calibrate sets step_hint. Drop it from --workload_options; see --steps."
            )
