"""The options of `algoeff plan`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from algorithmic_efficiency.config import values
from algorithmic_efficiency.config.fields import Config, option
from algorithmic_efficiency.config.study import StudyConfig
from algorithmic_efficiency.errors import InputError

_HARDWARE, _STUDY = "The hardware", "The study, as for `algoeff study`"


def _as_in_study(name: str) -> Any:
    same = StudyConfig.options()[name]
    return option(
        same.default,
        same.help,
        section=_STUDY,
        choices=same.choices,
        minimum=same.minimum,
        maximum=same.maximum,
        repeats=same.repeats,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlanConfig(Config):
    """Estimates the memory, the micro-batches, the disk and the hours that a study needs.

    It needs no data and no GPU: the submission takes two steps on a simulated device. With a GPU,
    it also times real steps on generated data.

    For example:
      algoeff plan --submissions=shampoo --workloads=full --framework=pytorch --devices=1 \\
          --device_memory_gb=24
    """

    command: ClassVar = "plan"

    submissions: tuple[str, ...] = _as_in_study("submissions")
    workloads: tuple[str, ...] = _as_in_study("workloads")
    output: str | None = option(
        None, "A CSV file to write, with a row for each submission and workload."
    )

    devices: int = option(1, "Devices for each trial.", section=_HARDWARE, minimum=1, maximum=1024)
    device_memory_gb: float | None = option(
        None,
        "The memory of one device, as a card is sold: 24 means 24 GiB. By default, that of this "
        "machine's first GPU, or with --device=cpu a share of the machine's.",
        section=_HARDWARE,
    )
    device: str = option(
        "cuda", "The kind of device to plan for.", section=_HARDWARE, choices=("cuda", "cpu")
    )
    time_steps: bool | None = option(
        None,
        "Time real steps on this machine. By default, only if it has the GPUs.",
        section=_HARDWARE,
    )

    framework: str = _as_in_study("framework")
    benchmark_version: str | None = _as_in_study("benchmark_version")
    tuning_ruleset: str = _as_in_study("tuning_ruleset")
    tuning_search_space: str | list[Any] | dict[str, Any] | None = _as_in_study(
        "tuning_search_space"
    )
    hparams: tuple[str, ...] = _as_in_study("hparams")
    num_studies: int | None = _as_in_study("num_studies")
    num_tuning_trials: int = _as_in_study("num_tuning_trials")
    micro_batches: str = option(
        "auto", "The number to estimate for. auto looks for the fewest that fit.", section=_STUDY
    )
    budget_scale: float | None = option(
        None, "The factor on the budgets. By default, the plan suggests one.", section=_STUDY
    )
    precision: str | None = _as_in_study("precision")
    batch_size: int | None = _as_in_study("batch_size")
    eval_batch_size: int | None = _as_in_study("eval_batch_size")
    workload_options: tuple[str, ...] = _as_in_study("workload_options")
    workload_targets: str | None = _as_in_study("workload_targets")
    jax_layout: str = _as_in_study("jax_layout")
    torch_compile: bool | None = _as_in_study("torch_compile")
    data_dir: str = _as_in_study("data_dir")

    def __post_init__(self) -> None:
        if isinstance(self.hparams, Mapping):
            object.__setattr__(self, "hparams", values.as_assignments(self.hparams, "--hparams"))
        object.__setattr__(self, "micro_batches", str(self.micro_batches))
        super().__post_init__()
        if (size := self.device_memory_gb) is not None and not 0 < size <= 10**6:
            raise InputError(f"--device_memory_gb is {size:g}. Give a card's size, such as 24.")

    def study_options(self) -> dict[str, Any]:
        """Returns the options that `study` has too, without those that have its defaults."""
        shared = StudyConfig.options()
        return {
            name: value
            for name, value in vars(self).items()
            if name in shared and value not in (None, shared[name].default)
        }
