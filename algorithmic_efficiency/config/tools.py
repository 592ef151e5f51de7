"""The options of the commands that help with writing a submission: `new`, `check` and `list`."""

import dataclasses
from typing import ClassVar

from algorithmic_efficiency import rules
from algorithmic_efficiency.config.fields import REQUIRED, Config, option
from algorithmic_efficiency.config.run import FRAMEWORKS, JAX_LAYOUTS
from algorithmic_efficiency.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class NewConfig(Config):
    """Writes a submission to start from, and its search space, into a folder.

    The submission is AdamW, spelt out in one file. It imports only names that the official harness
    has, so the same file can be sent to the leaderboard. No file is ever overwritten.

    With --workload, it writes a workload in its place: one file with a model, data and a loss.

    For example:
      algoeff new --framework=jax --submission_path=my_optimizer
      algoeff new --workload=my_model.py
    """

    command: ClassVar = "new"

    framework: str = option("pytorch", "The framework to write it in.", choices=FRAMEWORKS)
    submission_path: str = option(
        "my_submission", "The folder to write submission.py into, or the .py file itself."
    )
    workload: str | None = option(None, "Write a workload into this .py file, and no submission.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.submission_path.strip():
            raise InputError("--submission_path is empty. Name a folder, such as my_optimizer.")
        if self.workload is not None and not self.workload.endswith(".py"):
            raise InputError(f"--workload is {self.workload!r}. Name a file, such as my_model.py.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckConfig(Config):
    """Tries a submission for about a minute, and says what would go wrong in a long run.

    It trains on a mini workload, on two CPU ranks or devices, and then resumes from a checkpoint
    in new processes. The exit status is 0 if it finds nothing, and 1 otherwise.

    For example:
      algoeff check --submission_path=my_optimizer
    """

    command: ClassVar = "check"

    submission_path: str = option(
        REQUIRED,
        "The submission: a .py file, a folder, a bundled algorithm's name, or an optimizer as "
        "MODULE:NAME or FILE.py:NAME.",
    )
    framework: str | None = option(
        None,
        "The framework to check. By default, each one that the submission is written for.",
        choices=FRAMEWORKS,
    )
    tuning_ruleset: str | None = option(
        None,
        "The ruleset to check under. By default external if there is a search space, or else self.",
        choices=rules.RULESETS,
    )
    tuning_search_space: str | None = option(
        None, "A JSON file, whose first point is tried. By default, the one beside the submission."
    )
    workload: str = option(
        "mnist_mini", "The workload to train on: a mini, or the file or folder of your own."
    )
    jax_layout: str = option(
        "auto",
        "With pmap, a JAX submission's arrays have a leading device axis. "
        "auto chooses pmap if the submission's source uses jax.pmap.",
        choices=JAX_LAYOUTS,
    )
    timeout: int = option(
        120,
        "Seconds after which one call counts as hung. Training that takes longer is cut short.",
        minimum=1,
        maximum=86_400,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ListConfig(Config):
    """Lists the workloads, with their targets and budgets, and the bundled algorithms."""

    command: ClassVar = "list"

    workload: str | None = option(
        None, "Show only this workload, with its options' defaults. It may be your own."
    )
