"""The options of `algoeff run`, and those that it shares with the commands that start many runs."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import values
from algorithmic_efficiency.config.fields import REQUIRED, Config, option
from algorithmic_efficiency.errors import InputError, require_extra

# Each framework's name, which is also that of its extra, and the modules that it needs.
FRAMEWORKS = {"pytorch": ("torch",), "jax": ("jax", "flax", "optax")}
EVAL_SPLITS = ("train", "validation", "test")
DEVICES = ("auto", "cpu", "cuda", "mps")
JAX_LAYOUTS = ("auto", "jit", "pmap")
PRECISIONS = ("float32", "tf32", "bfloat16")
MAX_MICRO_BATCHES = 4096
MAX_BUDGET_SCALE = 10_000
MAX_TRIALS = 10_000
MAX_STEPS = 10**9

tuning_option = functools.partial(option, section="Tuning and seeds")
rule_option = functools.partial(option, section="Changing the rules, which makes a run unofficial")
saving_option = functools.partial(option, section="Checkpoints and logs")
_data_option = functools.partial(option, section="Data")
_device_option = functools.partial(option, section="Devices and speed")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingOptions(Config):
    """The options of every command that trains."""

    framework: str = option(
        "auto",
        "The framework to train in. auto takes the one that a submission is written for. "
        "The bundled algorithms have both, so they do not settle it.",
        choices=("auto", *FRAMEWORKS),
    )

    data_dir: str = _data_option(
        "~/data", "The folder with prepared data, or one that the official set-up has filled."
    )
    imagenet_v2_data_dir: str | None = _data_option(
        None, "The folder with ImageNet-v2, which is the test split of the ImageNet workloads."
    )
    librispeech_tokenizer_vocab_path: str = _data_option(
        "", "The tokenizer that goes with an official LibriSpeech folder."
    )

    batch_size: int | None = rule_option(
        None, "The batch size over all devices, in place of the submission's.", minimum=1
    )
    workload_options: tuple[str, ...] = rule_option(
        (),
        "Changes the model or the step hint, as in width=128,step_hint=9000. "
        "`algoeff list` shows each workload's options.",
    )
    precision: str | None = rule_option(
        None,
        "The arithmetic of the model. Weights and losses stay float32. By default, that of the "
        "benchmark version. tf32 differs from float32 only on a GPU.",
        choices=PRECISIONS,
    )

    device: str = _device_option(
        "auto", "Where to train. auto takes a GPU if there is one.", choices=DEVICES
    )
    micro_batches: str = _device_option(
        "1",
        "Divide each device's batch into this many parts, to save memory. A device then computes "
        "what that many ranks would. auto takes the fewest that fit.",
    )
    eval_batch_size: int | None = _device_option(
        None, "The most examples to evaluate at once. No metric depends on it.", minimum=1
    )
    jax_layout: str = _device_option(
        "auto",
        "With pmap, a JAX submission's arrays have a leading device axis. "
        "auto chooses pmap if the submission's source uses jax.pmap.",
        choices=JAX_LAYOUTS,
    )
    torch_compile: bool | None = _device_option(
        None, "Compile the model with torch.compile. By default, the workload decides."
    )
    set_pytorch_max_split_size: bool = _device_option(
        False, "Keep PyTorch's CUDA allocator from splitting blocks larger than 256 MB."
    )
    pytorch_eval_num_workers: int = _device_option(
        0, "Threads that make evaluation batches, in either framework.", minimum=0, maximum=256
    )
    input_workers: int | None = _device_option(
        None,
        "Threads on each rank that decode and augment training examples. No result depends on it. "
        "By default, the rank's share of the cores with a GPU, and none on a CPU.",
        minimum=0,
        maximum=256,
    )

    save_checkpoints: bool = saving_option(
        True, "Save a checkpoint after each evaluation, at the end, and when interrupted."
    )
    checkpoint_period_s: int = saving_option(
        0,
        "Save no checkpoint after an evaluation that comes sooner than this many seconds after "
        "the last checkpoint.",
        minimum=0,
    )
    diagnostics_every: int | None = saving_option(
        None,
        "Every this many steps, log the training loss, the learning rate and the norms of the "
        "gradient, the update and the weights, in all and by layer. The clock stops meanwhile.",
        minimum=1,
    )

    def __post_init__(self) -> None:
        count = str(self.micro_batches).strip()
        is_number = count.isascii() and count.isdigit() and len(count) < 10
        if count != "auto" and not (is_number and 1 <= int(count) <= MAX_MICRO_BATCHES):
            raise InputError(
                f"--micro_batches is {count!r:.100}. Give auto, or a whole number from 1 to "
                f"{MAX_MICRO_BATCHES}."
            )
        object.__setattr__(self, "micro_batches", str(int(count)) if is_number else count)
        super().__post_init__()

    def check_installed(self) -> None:
        """Raises InputError, with the install command, if a library that is needed is missing."""
        require_extra(self.framework, f"--framework={self.framework}", *FRAMEWORKS[self.framework])


@dataclasses.dataclass(frozen=True, kw_only=True)
class OverrideOptions(TrainingOptions):
    """The options of the commands that let the user set hyperparameters."""

    hparams: tuple[str, ...] = tuning_option(
        (),
        "Hyperparameters that replace the submission's defaults or its search space's values, "
        "as in learning_rate=0.003,beta2=0.95.",
        repeats=True,
    )

    def __post_init__(self) -> None:
        if isinstance(self.hparams, Mapping):
            object.__setattr__(self, "hparams", values.as_assignments(self.hparams, "--hparams"))
        super().__post_init__()
        in_order = dict(sorted(self.overrides.items()))
        object.__setattr__(self, "hparams", values.as_assignments(in_order, "--hparams"))

    @property
    def overrides(self) -> dict[str, Any]:
        """The values of --hparams, by name."""
        return values.assignments(self.hparams, "--hparams")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RaceOptions(OverrideOptions):
    """The options of the commands that train to a target: `run` and `study`."""

    tuning_ruleset: str = tuning_option(
        "external",
        "Under external tuning, each trial gets its hyperparameters from a search space. "
        "Under self-tuning there is one trial, which gets none and has a larger budget.",
        choices=rules.RULESETS,
    )
    benchmark_version: str | None = option(
        None,
        "The version whose targets, budgets and rules apply. The default is v0.6, but 2026 for "
        "finewebedu_lm, and mini for the minis and your own workloads.",
        choices=rules.VERSIONS,
    )
    max_global_steps: int | None = option(
        None, "End each trial after this many steps, with a last evaluation.", minimum=1
    )

    hang_timeout: int = option(
        1800,
        "With a budget in steps: the seconds after which one step counts as hung, which ends the "
        "trial as a miss. With a budget in seconds, a step may run 10 s or 1% past the budget.",
        minimum=1,
    )

    validation_target: float | None = rule_option(
        None, "The validation metric to reach, in place of the workload's target."
    )
    workload_targets: str | None = rule_option(
        None, "A file of targets and budgets, such as `algoeff calibrate` writes."
    )
    budget_scale: float = rule_option(
        1.0,
        "Multiply budgets and evaluation periods in seconds by this, for hardware that is slower "
        "than the benchmark's. `algoeff plan` suggests a value.",
    )
    eval_period_steps: int | None = rule_option(None, "Evaluate every this many steps.", minimum=1)
    eval_splits: tuple[str, ...] = rule_option(
        EVAL_SPLITS, "The splits to evaluate. validation must be among them.", choices=EVAL_SPLITS
    )
    stop_when_beaten: bool = rule_option(
        False, "End a trial once another trial of its study has reached the target sooner."
    )

    use_wandb: bool = saving_option(False, "Log to Weights & Biases too.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 / MAX_BUDGET_SCALE <= self.budget_scale <= MAX_BUDGET_SCALE:
            raise InputError(
                f"--budget_scale is {self.budget_scale:g}. Give a number from "
                f"{1 / MAX_BUDGET_SCALE:g} to {MAX_BUDGET_SCALE}."
            )
        if "validation" not in self.eval_splits:
            raise InputError(
                "--eval_splits leaves out validation, which has the target. "
                "Add it, or pass --skip_evals."
            )
        in_order = tuple(split for split in EVAL_SPLITS if split in self.eval_splits)
        object.__setattr__(self, "eval_splits", in_order)

    def check_installed(self) -> None:
        super().check_installed()
        if self.use_wandb:
            require_extra("wandb", "--use_wandb", "wandb")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(RaceOptions):
    """Trains one submission on one workload, and reports each trial's time to the target.

    For example:
      algoeff run --submission_path=schedule_free --workload=ogbg_mini --framework=pytorch \\
          --tuning_ruleset=self --experiment_dir=runs --experiment_name=schedule_free
    """

    command: ClassVar = "run"

    submission_path: str = option(
        REQUIRED,
        "The training algorithm: a .py file, a folder, a bundled algorithm's name, or an "
        "optimizer as MODULE:NAME or FILE.py:NAME, such as torch.optim:RAdam or optax:lion.",
    )
    workload: str = option(
        REQUIRED, "What to train: a name from `algoeff list`, or your own .py file or folder."
    )
    experiment_dir: str = option(REQUIRED, "The folder that holds all your experiments.")
    experiment_name: str = option(REQUIRED, "This experiment's folder, inside --experiment_dir.")

    tuning_search_space: str | list[Any] | dict[str, Any] | None = tuning_option(
        None,
        "A JSON file of hyperparameter points or ranges. "
        "By default, the tuning_search_space.json in the submission's folder.",
    )
    num_tuning_trials: int = tuning_option(
        1, "How many points of the search space to try.", minimum=1, maximum=MAX_TRIALS
    )
    hparam_start_index: int | None = tuning_option(
        None, "Run only the trials from this one on, counted from 0.", minimum=0
    )
    hparam_end_index: int | None = tuning_option(
        None, "Run only the trials before this one, counted from 0.", minimum=0
    )
    trial_number: int | None = tuning_option(
        None,
        "Keep the run's one trial as trial_N, beside trials that may have other settings. "
        "`algoeff sweep` passes this.",
        minimum=1,
    )
    rng_seed: int | None = tuning_option(
        None,
        "Base seed. Each trial's own seed is derived from it and the trial's number. "
        "By default, a random one is drawn and recorded.",
    )
    trial_seed: int | None = tuning_option(
        None,
        "Give every trial this seed in place of a derived one, so that all start from the same "
        "weights and see the same batches.",
    )
    submission_hash: str | None = option(
        None,
        "Refuse to run if the submission has changed since a run logged this as its "
        "submission_hash: a hash of your files, or NAME@REVISION for a bundled algorithm.",
    )

    steps: int | None = rule_option(
        None,
        "Train exactly this many steps, with no target and with the schedule fitted to them. "
        "Evaluates ten times, the last of them at the end.",
        minimum=1,
        maximum=MAX_STEPS,
    )
    compilation_cache: str | None = rule_option(
        None,
        "In JAX, a folder in which runs share their compiled programs, even if their "
        "hyperparameters differ. Compiling is then off the clock, so that their seconds compare.",
    )
    skip_evals: bool = rule_option(False, "Train without ever evaluating.")

    save_intermediate_checkpoints: bool = saving_option(
        True, "Keep every checkpoint. If off, earlier ones are deleted."
    )
    resume_last_run: bool = saving_option(
        False, "Continue the experiment's trials from their newest checkpoints."
    )
    overwrite: bool = saving_option(
        False, "Delete the experiment's existing trials on this workload first."
    )
    append_timestamp: bool = saving_option(False, "Add the date and time to --experiment_name.")
    log_all_ranks: bool = saving_option(
        False, "Give every rank a metrics logger, and a log file of its own."
    )
    profile: bool = saving_option(False, "Report the time spent in each submission function.")
    capture_jax_trace: bool = saving_option(
        False, "Save a JAX profiler trace in each trial's folder."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is None:
            return
        conflicts = {
            "--validation_target": self.validation_target is not None,
            "--stop_when_beaten": self.stop_when_beaten,
            "--budget_scale": self.budget_scale != 1,
            "step_hint in --workload_options": sets_step_hint(self.workload_options),
        }
        for other in filter(conflicts.get, conflicts):
            raise InputError(
                f"--steps={self.steps} trains without a target, on a schedule of that length, so "
                f"it does not go with {other}. Drop one. To end a run early, see "
                "--max_global_steps."
            )


def sets_step_hint(workload_options: tuple[str, ...]) -> bool:
    return any(text.partition("=")[0].strip() == "step_hint" for text in workload_options)
