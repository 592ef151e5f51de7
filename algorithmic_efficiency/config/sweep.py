"""The options of `algoeff sweep`."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

from algorithmic_efficiency.config import grid as grids
from algorithmic_efficiency.config.fields import option
from algorithmic_efficiency.config.run import (
    EVAL_SPLITS,
    MAX_STEPS,
    OverrideOptions,
    saving_option,
    sets_step_hint,
    tuning_option,
)
from algorithmic_efficiency.config.study import ContestOptions
from algorithmic_efficiency.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class FixedLengthOptions(ContestOptions, OverrideOptions):
    """The options of the commands that run many short trials without a target."""

    metric: str | None = option(
        None,
        "The column by which trials are compared, such as validation/accuracy. "
        "By default, the validation loss.",
    )
    checkpoint_period_s: int = saving_option(
        60,
        "Save no checkpoint after an evaluation that comes sooner than this many seconds after "
        "the last checkpoint.",
        minimum=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.metric and "/" not in self.metric:
            object.__setattr__(self, "metric", f"validation/{self.metric}")
        if sets_step_hint(self.workload_options):
            raise InputError(
                f"{self.command} sets step_hint. Drop it from --workload_options; see --steps."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepConfig(FixedLengthOptions):
    """Trains at every point of a grid for a fixed number of steps, and writes tables and figures.

    All points and submissions share their seeds. Run the same command again to continue it. If you
    widen the grid or add seeds or submissions, only the new trials run.

    For example:
      algoeff sweep --submissions=adamw,torch.optim:RAdam --workloads=ogbg_mini --steps=400 \\
          --grid=learning_rate=1e-3:1e-1:5 --grid=batch_size=32,128 --experiment_dir=runs/lr
    """

    command: ClassVar = "sweep"

    grid: tuple[str, ...] = option(
        (),
        "An axis, as NAME=A,B,C or as NAME=LOW:HIGH:COUNT on a log scale. Repeat the flag for "
        "more. NAME is batch_size, steps, a model option or a hyperparameter. With SUBMISSION:NAME "
        "the axis is for that submission alone, and replaces the one that all others have.",
        repeats=True,
    )
    steps: int | None = option(
        None,
        "How many steps each trial trains, with the schedule fitted to them. By default, the "
        "workload's step hint.",
        minimum=1,
        maximum=MAX_STEPS,
    )
    num_seeds: int = tuning_option(
        3, "How many seeds to run each point on. An interval needs two.", minimum=1, maximum=1000
    )
    eval_splits: tuple[str, ...] = option(
        ("validation",),
        "The splits to evaluate. validation and that of --metric always are.",
        choices=EVAL_SPLITS,
    )
    eval_period_steps: int | None = option(
        None, "Evaluate every this many steps. By default, ten times in each trial.", minimum=1
    )

    def __post_init__(self) -> None:
        if isinstance(self.grid, Mapping):
            object.__setattr__(self, "grid", grids.as_texts(self.grid))
        super().__post_init__()
        wanted = {"validation", *self.eval_splits}
        if self.metric:
            wanted.add(split := self.metric.partition("/")[0])
            if split not in EVAL_SPLITS:
                raise InputError(
                    f"--metric is {self.metric!r}. Start it with train/, validation/ or test/."
                )
        object.__setattr__(self, "eval_splits", tuple(s for s in EVAL_SPLITS if s in wanted))
        self._check_each_name_is_set_once()

    @property
    def axes(self) -> list[grids.Axis]:
        return list(map(grids.parse, self.grid))

    def _check_each_name_is_set_once(self) -> None:
        flags = dict.fromkeys(self.overrides, "--hparams")
        flags |= {
            text.partition("=")[0].strip(): "--workload_options" for text in self.workload_options
        }
        flags |= {name: f"--{name}" for name in ("steps", "batch_size") if getattr(self, name)}
        for axis in self.axes:
            if axis.submission is None:
                if flag := flags.get(axis.name):
                    raise InputError(f"{axis.name} is set by --grid and also by {flag}. Keep one.")
                flags[axis.name] = "another --grid"
