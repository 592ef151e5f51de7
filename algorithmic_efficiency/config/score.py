"""The options of `algoeff score`."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import ClassVar

from algorithmic_efficiency import rules
from algorithmic_efficiency.config.fields import Config, option
from algorithmic_efficiency.errors import InputError

UNITS = ("seconds", "steps")
_FEWEST_DRAWS = 100
_PATHS = (
    "submission_directory",
    "output_dir",
    "workload_targets",
    "save_results_to_filename",
    "load_results_from_filename",
    "results_txt",
)

_rule_option = functools.partial(option, section="The rules to score by")
_interval_option = functools.partial(option, section="Confidence intervals")
_speedup_option = functools.partial(option, section="Speed-ups over a baseline")
_saved_option = functools.partial(option, section="Scoring again without the logs")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreConfig(Config):
    """Ranks submissions by how soon they reached each workload's target, from their logs.

    A score is relative to the other submissions in the folder, which together are called the pool.
    The folder of a single submission, study, workload or trial gets times and no score.

    Example:
      algoeff score --submission_directory=runs --compute_performance_profiles
    """

    command: ClassVar[str] = "score"

    submission_directory: str | None = option(
        None, "The logs to score: a folder with a subfolder for each submission."
    )
    include_submissions: tuple[str, ...] = option((), "Score only these submissions.")
    exclude_submissions: tuple[str, ...] = option(
        (), "Leave these submissions out, even if --include_submissions names them."
    )
    output_dir: str = option("scoring_results", "The folder for the results. It is created.")
    compute_performance_profiles: bool = option(
        False, "Write the scores, tables, figures and report, besides each submission's summary."
    )
    report: bool = option(True, "With --noreport, the report and the figures are left out.")
    strict: bool = option(
        False, "Fail if runs are missing, unofficial, or cannot be compared with each other."
    )

    benchmark_version: str | None = _rule_option(
        None,
        "The version whose targets and budgets apply. By default it is inferred from the logs.",
        choices=rules.VERSIONS,
    )
    self_tuning_ruleset: bool | None = _rule_option(
        None, "Use the budgets of self-tuning. By default the ruleset is inferred from the logs."
    )
    workload_targets: str | None = _rule_option(
        None, "A JSON file of the workloads to score, and their targets."
    )
    workloads: tuple[str, ...] = _rule_option(
        (), "Score only these workloads. The result is then not a benchmark score."
    )
    score_on: str = _rule_option("seconds", "The unit of the time to target.", choices=UNITS)
    trial_rule: str = _rule_option(
        "leaderboard",
        "Which trial is a study's best: the one that reached the target in the fewest "
        "evaluations, as on the published leaderboard, or the fastest, as in the written rules.",
        choices=("leaderboard", "fastest"),
    )
    integral: str = _rule_option(
        "grid",
        "How to take the area under a performance profile: on the published grid, or exactly.",
        choices=("grid", "exact"),
    )

    bootstrap_draws: int = _interval_option(
        10_000,
        "How many times to resample the studies. With 0, there are no intervals.",
        minimum=0,
        maximum=1_000_000,
    )
    bootstrap_seed: int = _interval_option(0, "The seed of the resampling.", minimum=0)

    base: str | None = _speedup_option(
        None, "The submission to measure speed-ups over. By default, the one named baseline."
    )
    comparison: str | None = _speedup_option(
        None, "Show this submission's speed-up on each workload."
    )
    save_results: bool = _speedup_option(
        False, "Write the times behind the speed-ups to speedups.csv."
    )

    save_results_to_filename: str | None = _saved_option(
        None, "Save the parsed logs as a JSON file of this name, inside --output_dir."
    )
    load_results_from_filename: str | None = _saved_option(
        None, "Score the parsed logs in the file of this name, inside --output_dir."
    )
    results_txt: str | None = _saved_option(None, "Score the parsed logs in the file at this path.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in _PATHS:
            if getattr(self, name) == "":
                raise InputError(f"--{name} is empty. Give a path, or leave the flag out.")
        if not self.logs_path and not self.load_path:
            raise InputError("Name the logs to score with --submission_directory=DIR.")
        if 0 < self.bootstrap_draws < _FEWEST_DRAWS:
            raise InputError(
                f"--bootstrap_draws={self.bootstrap_draws} is too few for a 95% interval. "
                f"Give at least {_FEWEST_DRAWS}, or 0 for no intervals."
            )

    @property
    def ruleset(self) -> str | None:
        """The tuning ruleset, or None if it is to be inferred."""
        if self.self_tuning_ruleset is None:
            return None
        return "self" if self.self_tuning_ruleset else "external"

    @property
    def logs_path(self) -> Path | None:
        return _expanded(self.submission_directory) if self.submission_directory else None

    @property
    def targets_path(self) -> Path | None:
        return _expanded(self.workload_targets) if self.workload_targets else None

    @property
    def output_path(self) -> Path:
        return _expanded(self.output_dir)

    @property
    def load_path(self) -> Path | None:
        """The file of parsed logs to score in place of a folder."""
        if self.results_txt:
            return _expanded(self.results_txt)
        name = self.load_results_from_filename
        return self.output_path / _expanded(name) if name else None

    @property
    def save_path(self) -> Path | None:
        """The file to save the parsed logs in."""
        name = self.save_results_to_filename
        return self.output_path / _expanded(name) if name else None


def _expanded(path: str) -> Path:
    # Path.expanduser raises for a name such as ~old, where there is no such user.
    return Path(os.path.expanduser(path))  # noqa: PTH111
