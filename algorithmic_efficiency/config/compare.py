"""The options of `algoeff compare`."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

from algorithmic_efficiency.config import grid
from algorithmic_efficiency.config.fields import option
from algorithmic_efficiency.config.run import (
    MAX_STEPS,
    tuning_option,
)
from algorithmic_efficiency.config.sweep import FixedLengthOptions
from algorithmic_efficiency.errors import InputError

# More would leave the standard hyperparameters none of the budget.
MAX_NAMED_VALUES = 6


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareConfig(FixedLengthOptions):
    """Tunes each optimizer with the same budget, and gives its speed-up over equally tuned AdamW.

    Run the same command again to continue it, or with more submissions.

    For example:
      algoeff compare --submissions=torch.optim:RAdam,mine.py --experiment_dir=runs/mine
    """

    command: ClassVar = "compare"

    workloads: tuple[str, ...] = option(
        ("laptop",),
        "Names of workloads, workloads of your own, or suites. Off the laptop suite, AdamW is "
        "tuned too, at three lengths or more.",
    )
    steps: int | None = option(
        None,
        "The length of a run. By default, each workload's step hint.",
        minimum=16,
        maximum=MAX_STEPS // 4,
    )
    hparams: tuple[str, ...] = tuning_option(
        (),
        "Values that your submissions keep, as in weight_decay=0,eps=1e-6. AdamW does not get "
        "them. A learning_rate only says where its search starts.",
        repeats=True,
    )
    tune: tuple[str, ...] = tuning_option(
        (),
        "More values to try within the same budget, as [SUBMISSION:]NAME=A,B. Repeat the flag for "
        "more names.",
        repeats=True,
    )
    num_seeds: int = tuning_option(
        4, "How many new seeds each winner is rerun on.", minimum=2, maximum=1000
    )
    references: str = option(
        "shipped",
        "Where the results of AdamW and the other bundled algorithms come from. recompute runs all "
        "of them here, which takes hours. none runs only AdamW.",
        choices=("shipped", "recompute", "none"),
    )

    def __post_init__(self) -> None:
        if isinstance(self.tune, Mapping):
            object.__setattr__(self, "tune", grid.as_texts(self.tune))
        super().__post_init__()
        self.require({"workloads": self.workloads})
        if self.metric and not self.metric.startswith("validation/"):
            raise InputError(f"--metric is {self.metric!r}. compare takes one of validation/.")
        for axis in self.axes:
            if axis.name == "learning_rate":
                raise InputError("learning_rate is always tuned. Drop it from --tune.")
            if axis.name in self.overrides:
                raise InputError(f"{axis.name} is set by --tune and also by --hparams. Keep one.")

    @property
    def axes(self) -> list[grid.Axis]:
        return [grid.parse(text, "--tune") for text in self.tune]
