"""Trains one submission on one workload, and reports each trial's time to the target.

Example:
  algoeff run --submission_path=schedule_free --workload=ogbg_mini --framework=pytorch \\
      --tuning_ruleset=self --experiment_dir=runs --experiment_name=schedule_free
"""

import dataclasses
import functools
import logging
import math

from absl import flags

from algorithmic_efficiency import rules
from algorithmic_efficiency.config.run import (
    DEVICES,
    EVAL_SPLITS,
    JAX_LAYOUTS,
    MAX_TRIALS,
    RunConfig,
)
from algorithmic_efficiency.distributed.signals import Interrupted
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.loading import registry

_REQUIRED = ("submission_path", "workload", "framework", "experiment_dir", "experiment_name")

_log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    choice = functools.partial(flags.DEFINE_enum, flag_values=values)
    switch = functools.partial(flags.DEFINE_boolean, flag_values=values)
    number = functools.partial(flags.DEFINE_integer, flag_values=values)
    count = functools.partial(number, lower_bound=1)
    index = functools.partial(number, lower_bound=0)
    words = functools.partial(flags.DEFINE_list, flag_values=values)

    text("submission_path", None, "Required. A .py file, a folder, or a bundled algorithm's name.")
    text("workload", None, "Required. A name from `algoeff list`, or a folder of your own.")
    choice("framework", None, list(registry.FRAMEWORKS), "Required.")
    text("experiment_dir", None, "Required. The folder for all experiments.")
    text("experiment_name", None, "Required. This experiment's folder, inside experiment_dir.")

    choice("benchmark_version", None, list(rules.VERSIONS), "Default: v0.6, and mini for a mini.")
    choice("tuning_ruleset", "external", rules.RULESETS, "Who chooses the hyperparameters.")
    text("tuning_search_space", None, "A JSON file. Default: the one in the submission's folder.")
    count("num_tuning_trials", 1, "Points to take from the search space.", upper_bound=MAX_TRIALS)
    index("hparam_start_index", None, "Run only the trials from this one, counted from 0.")
    index("hparam_end_index", None, "Run only the trials before this one, counted from 0.")
    number("rng_seed", None, "Every trial's seed follows from this. Default: one is drawn.")
    count("max_global_steps", None, "End each trial after this many steps.")
    switch("stop_when_beaten", False, "End a trial that can no longer be the fastest. Unofficial.")
    text("submission_hash", None, "Refuse a submission whose source has another hash.")

    text("data_dir", "~/data", "Prepared data, or a folder that the official set-up left.")
    text("imagenet_v2_data_dir", None, "For ImageNet's test split. Other workloads ignore it.")
    text("librispeech_tokenizer_vocab_path", "", "For LibriSpeech. Other workloads ignore it.")

    count("batch_size", None, "Replaces the submission's batch size. Unofficial.")
    count("eval_batch_size", None, "The most examples to evaluate at once. Changes no metric.")
    count("eval_period_steps", None, "Evaluate every so many steps. Unofficial.")
    words("eval_splits", list(EVAL_SPLITS), "The splits to evaluate. Fewer is unofficial.")
    switch("skip_evals", False, "Train without evaluating. Unofficial.")
    flags.DEFINE_float(
        "validation_target", None, "Replaces the workload's target. Unofficial.", flag_values=values
    )
    text("workload_targets", None, "Goals, as `algoeff calibrate` writes them. Unofficial.")
    words(
        "workload_options",
        [],
        "Changes the model or the step hint, as in width=128,rounds=3,step_hint=9000. "
        "`algoeff list` shows the options. Unofficial.",
    )

    choice("device", "auto", DEVICES, "auto takes a GPU if there is one.")
    choice("jax_layout", "auto", JAX_LAYOUTS, "pmap adds a device axis. auto reads the source.")
    switch("torch_compile", None, "Compile the model. Default: as the workload prefers.")
    switch("set_pytorch_max_split_size", False, "Stop CUDA splitting blocks over 256 MB.")
    index("pytorch_eval_num_workers", 0, "Threads that make evaluation batches.", upper_bound=256)
    index(
        "input_workers",
        None,
        "Threads of each rank that decode and augment examples. Changes no result. "
        "Default: the rank's share of the cores, and none when training on a CPU.",
        upper_bound=256,
    )

    switch("save_checkpoints", True, "After each evaluation, at the end, and when interrupted.")
    switch("save_intermediate_checkpoints", True, "If false, keep only the newest checkpoint.")
    switch("resume_last_run", False, "Continue the experiment's trials where they stopped.")
    switch("overwrite", False, "Delete the experiment's trials on this workload first.")
    switch("append_timestamp", False, "Add the date and time to experiment_name.")
    switch("log_all_ranks", False, "Give every rank a metrics logger, and a file of its own.")
    switch("use_wandb", False, "Log to Weights & Biases too.")
    switch("profile", False, "Report the time spent in each function.")
    switch("capture_jax_trace", False, "Save a JAX profiler trace in each trial's folder.")


def to_config(values: flags.FlagValues) -> RunConfig:
    fields = {
        field.name: getattr(values, field.name)
        for field in dataclasses.fields(RunConfig)
        if field.name in values
    }
    if missing := [f"--{name}" for name in _REQUIRED if not fields[name]]:
        raise InputError(f"Missing {', '.join(missing)}. See `algoeff run --help`.")
    for split in fields["eval_splits"]:
        if split not in EVAL_SPLITS:
            raise unknown_name("split", split, EVAL_SPLITS)
    if "validation" not in fields["eval_splits"]:
        raise InputError(
            "--eval_splits leaves out validation, which has the target. "
            "Add it, or pass --skip_evals."
        )
    if not math.isfinite(fields["validation_target"] or 0):
        raise InputError(f"--validation_target is {fields['validation_target']}. Give a number.")
    fields["eval_splits"] = tuple(split for split in EVAL_SPLITS if split in fields["eval_splits"])
    fields["workload_options"] = tuple(fields["workload_options"])
    return RunConfig(**fields)


def config_with(**given: object) -> RunConfig:
    """The defaults, but for these flags."""
    values = flags.FlagValues()
    define_flags(values)
    values.mark_as_parsed()
    for name, value in given.items():
        values[name].value = value
    return to_config(values)


def main(values: flags.FlagValues) -> int:
    config = to_config(values)
    from algorithmic_efficiency.training import runner

    try:
        runner.run(config)
    except Interrupted as stop:
        _log.warning("%s. Add --resume_last_run to the same command to continue.", stop)
        return stop.exit_status
    return 0
