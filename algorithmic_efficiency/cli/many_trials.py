"""What `study` and `calibrate` share: the flags of their trials, and of where these run."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from absl import flags

from algorithmic_efficiency import rules
from algorithmic_efficiency.cli import run
from algorithmic_efficiency.config.run import MAX_TRIALS, RunConfig
from algorithmic_efficiency.errors import InputError

if TYPE_CHECKING:
    from algorithmic_efficiency.study.books import Standing
    from algorithmic_efficiency.study.driver import Resources

_RUN_FLAGS = (
    *("framework", "data_dir", "imagenet_v2_data_dir", "librispeech_tokenizer_vocab_path"),
    *("batch_size", "eval_batch_size", "workload_options", "device", "jax_layout"),
    *("torch_compile", "set_pytorch_max_split_size", "pytorch_eval_num_workers"),
    *("input_workers", "save_checkpoints"),
)

_log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues, more_run_flags: Sequence[str] = ()) -> None:
    runs = flags.FlagValues()
    run.define_flags(runs)
    for name in (*_RUN_FLAGS, *more_run_flags):
        flags.DEFINE_flag(runs[name], values)

    switch = functools.partial(flags.DEFINE_boolean, flag_values=values)
    count = functools.partial(flags.DEFINE_integer, lower_bound=1, flag_values=values)
    flags.DEFINE_string("experiment_dir", None, "Required. Gets all results.", flag_values=values)
    flags.DEFINE_integer("rng_seed", 0, "Every seed and deal follows from it.", flag_values=values)
    count(
        "num_tuning_trials",
        rules.EXTERNAL_TRIALS_PER_STUDY,
        "Points of a search space in each study.",
        upper_bound=MAX_TRIALS,
    )
    switch("save_intermediate_checkpoints", False, "Keep every checkpoint, not just the newest.")
    count("ranks", 1, "Devices for each trial.", upper_bound=65_536)
    count("cores_per_trial", None, "Default: one a rank, or with GPUs an equal share of all.")
    count("parallel", None, "The most trials at once. Default: as many as fit.")
    switch("slurm", False, "Send the trials to Slurm as a job array.")
    flags.DEFINE_list(
        "slurm_options", [], "For sbatch, as in partition=gpu,gpus-per-node=4.", flag_values=values
    )
    switch("retry_failed", False, "Run failed trials again, from their last checkpoints.")
    switch("smoke_test", True, "Try each new submission for two steps before the first trial.")


def require(values: flags.FlagValues, command: str, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not "".join(values[name].value or "")]:
        raise InputError(f"Missing {', '.join(missing)}. See `algoeff {command} --help`.")


def names(values: flags.FlagValues, flag: str) -> list[str]:
    return list(dict.fromkeys(filter(None, getattr(values, flag))))


def template(values: flags.FlagValues) -> RunConfig:
    """What the trials share. Each replaces the submission, the workload and the name."""
    given = {
        f.name: values[f.name].value for f in dataclasses.fields(RunConfig) if f.name in values
    }
    config = run.config_with(
        **{**given, "submission_path": "-", "workload": "-", "experiment_name": "-"}
    )
    if config.tuning_ruleset == "self":
        return dataclasses.replace(config, num_tuning_trials=1)
    return config


def resources(values: flags.FlagValues) -> "Resources":
    from algorithmic_efficiency.study.driver import Resources

    return Resources(**{f.name: getattr(values, f.name) for f in dataclasses.fields(Resources)})


def report_unfinished(standings: Mapping[str, "Standing"], failures: Sequence[str]) -> int:
    """Returns the exit status."""
    states = [standing.state for standing in standings.values()]
    if failed := states.count("failed"):
        lines = "\n".join(failures)
        _log.error("%d trial(s) failed. Add --retry_failed to run them again.\n%s", failed, lines)
    if stopped := len(states) - failed - states.count("done"):
        _log.error("%d trial(s) were stopped. The same command continues them.", stopped)
    return 1 if failed or stopped else 0
