"""What a run was asked to do: the runner's flags as one frozen value."""

import dataclasses
from pathlib import Path

EVAL_SPLITS = ("train", "validation", "test")
DEVICES = ("auto", "cpu", "cuda", "mps")
JAX_LAYOUTS = ("auto", "jit", "pmap")
MAX_TRIALS = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Each field is the flag of the same name, which cli/run.py explains and checks."""

    submission_path: str
    workload: str
    framework: str
    experiment_dir: str
    experiment_name: str

    benchmark_version: str | None
    tuning_ruleset: str
    tuning_search_space: str | None
    num_tuning_trials: int
    hparam_start_index: int | None
    hparam_end_index: int | None
    rng_seed: int | None
    max_global_steps: int | None
    stop_when_beaten: bool
    submission_hash: str | None

    data_dir: str
    imagenet_v2_data_dir: str | None
    librispeech_tokenizer_vocab_path: str

    batch_size: int | None
    eval_batch_size: int | None
    eval_period_steps: int | None
    eval_splits: tuple[str, ...]
    skip_evals: bool
    validation_target: float | None
    workload_options: tuple[str, ...]
    workload_targets: str | None

    device: str
    jax_layout: str
    # None leaves the choice to the workload.
    torch_compile: bool | None
    set_pytorch_max_split_size: bool
    pytorch_eval_num_workers: int
    # None leaves the choice to the device and the cores.
    input_workers: int | None

    save_checkpoints: bool
    save_intermediate_checkpoints: bool
    resume_last_run: bool
    overwrite: bool
    append_timestamp: bool
    log_all_ranks: bool
    use_wandb: bool
    profile: bool
    capture_jax_trace: bool

    @property
    def workload_folder(self) -> Path:
        """The folder that holds the trials."""
        experiment = Path(self.experiment_dir, self.experiment_name).expanduser()
        return experiment / f"{self.workload}_{self.framework}"
