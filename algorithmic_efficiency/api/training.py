"""The functions that train: a run, a study, a sweep, a comparison and a calibration."""

import functools
import inspect
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

from algorithmic_efficiency.api import workloads
from algorithmic_efficiency.api.results import Results
from algorithmic_efficiency.api.signatures import takes_options_of
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.config.compare import CompareConfig
from algorithmic_efficiency.config.study import CalibrationConfig, StudyConfig
from algorithmic_efficiency.config.sweep import SweepConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.loading.named import NamedOptimizer


@takes_options_of(RunConfig)
def run(*, quiet: bool = False, **options: Any) -> Results:
    """Trains one submission on one workload, in this process, as `algoeff run` does.

    The environment, the import path and the global random generators are put back afterwards.
    Calls from several threads take turns. Ctrl-C saves a checkpoint and raises KeyboardInterrupt.

    Args:
        quiet: Show only warnings.
        **options: The flags of `algoeff run`. `submission_path`, `workload`, `experiment_dir`
            and `experiment_name` are required. Two take more than their flags: `submission_path`
            may be an optimizer's class, an optax function, or a dict, class or object that has the
            submission's functions, and `tuning_search_space` may be the list or dict that its file
            would hold.
            `workload` may be the result of `define_workload`.

    Returns:
        The results of this run's trials.

    Raises:
        InputError: If an option, a file or the data is wrong. No earlier result has been touched.
        Exception: Whatever the submission raises, once its trial has been recorded as failed.

    Example:
        >>> from algorithmic_efficiency import api
        >>> results = api.run(
        ...     submission_path="nadamw", workload="mnist_mini", framework="pytorch",
        ...     tuning_search_space=[{"learning_rate": 0.001}, {"learning_rate": 0.01}],
        ...     num_tuning_trials=2, max_global_steps=10,
        ...     experiment_dir="runs", experiment_name="rates", quiet=True,
        ... )
        >>> results.trials[["trial", "learning_rate"]]
           trial  learning_rate
        0      1          0.001
        1      2          0.010
    """
    from algorithmic_efficiency.training import runner

    inline = None
    if (given := options.get("submission_path")) is not None:
        options["submission_path"] = str(submission := _submission(given))
        inline = submission if isinstance(submission, InlineSubmission) else None
    with terminal.reporting(quiet), workloads.in_this_process(options.get("workload")) as workload:
        config = RunConfig.from_keywords(options | {"workload": workload})
        folders = runner.run(config, inline)
        return Results.of_trials(config.experiment_dir, folders)


@takes_options_of(StudyConfig)
def study(*, quiet: bool = False, **options: Any) -> Results:
    """Runs every submission on every workload and scores them, as `algoeff study` does.

    Each trial has a process of its own. The same call again continues the study, and runs only
    what is new. A trial that crashes is logged as an error and has the status "failed" in the
    results, and the others go on.

    Args:
        quiet: Show only warnings.
        **options: The flags of `algoeff study`. `submissions`, `workloads` and `experiment_dir`
            are required. `submissions` is a list, or a dict from the name on the leaderboard. Each
            is anything that `run` takes as `submission_path`. `tuning_search_space` may be a list
            or a dict.
            `workloads` may include results of `define_workload`.

    Returns:
        The results of the trials that this call asks for, as far as they have begun. The
        leaderboard and the report are in the folder `scores` of `experiment_dir`.

    Raises:
        InputError: If an option or a submission is wrong, data is missing, or the study in
            `experiment_dir` was begun with other settings.

    Example:
        >>> from algorithmic_efficiency import api
        >>> results = api.study(
        ...     submissions=["nadamw", "lion"], workloads=["mnist_mini"], framework="pytorch",
        ...     tuning_ruleset="self", num_studies=1, validation_target=0.7,
        ...     experiment_dir="runs/race", quiet=True,
        ... )
        >>> results.trials[["submission", "status"]]
          submission   status
        0       lion  reached
        1     nadamw  reached
    """
    from algorithmic_efficiency.api import studies

    inline = name_submissions(options)
    with terminal.reporting(quiet):
        outcome = studies.run_study(workloads.for_other_processes(options), inline)
        return Results.of_trials(outcome.folder, outcome.trial_folders)


@takes_options_of(SweepConfig)
def sweep(*, quiet: bool = False, **options: Any) -> Results:
    """Trains at every point of a grid for a fixed number of steps, as `algoeff sweep` does.

    The same call again continues the sweep, and a wider grid runs only its new points.

    Args:
        quiet: Show only warnings.
        **options: The flags of `algoeff sweep`. `submissions`, `workloads` and `experiment_dir`
            are required, and take what they take in `study`. `grid` is a dict from each axis's
            name to a list of values, or to a text such as "1e-4:1e-2:5". `hparams` is a dict.

    Returns:
        The results of this grid's trials. The tables, the figures and the report are in the folder
        `results` of `experiment_dir`.

    Raises:
        InputError: If an option, an axis or a submission is wrong, or data is missing.

    Example:
        >>> from algorithmic_efficiency import api
        >>> results = api.sweep(
        ...     submissions=["torch.optim:RAdam"], workloads=["mnist_mini"], steps=20,
        ...     grid={"learning_rate": [1e-3, 1e-2]}, num_seeds=1,
        ...     experiment_dir="runs/rates", quiet=True,
        ... )
        >>> results.trials[["learning_rate", "steps", "status"]]
           learning_rate  steps    status
        0          0.001     20  finished
        1          0.010     20  finished
    """
    from algorithmic_efficiency.api import sweeps

    inline = name_submissions(options)
    with terminal.reporting(quiet):
        outcome = sweeps.run_sweep(workloads.for_other_processes(options), inline)
        return Results.of_trials(outcome.folder, outcome.trial_folders)


@takes_options_of(CompareConfig)
def compare(*, quiet: bool = False, **options: Any) -> Results:
    """Tunes optimizers alike and gives their speed-ups over AdamW, as `algoeff compare` does.

    Args:
        quiet: Show only warnings.
        **options: The flags of `algoeff compare`. `submissions` and `experiment_dir` are required.
            `submissions` and `workloads` take what they take in `study`. `hparams` and `tune` are
            dicts.

    Returns:
        The results of the trials that this call has needed. The speed-ups are in
        `results/compare.csv` in `experiment_dir`, beside the report.

    Raises:
        InputError: If an option or a submission is wrong, or data is missing.
        TrialsFailedError: If all of a submission's first trials crash, or one of its winner's.

    Example:
        >>> from algorithmic_efficiency import api
        >>> results = api.compare(
        ...     submissions=["torch.optim:RAdam"], workloads=["lm_laptop"], dry_run=True,
        ...     experiment_dir="runs/radam", quiet=True,
        ... )
        >>> len(results.trials)
        0
    """
    from algorithmic_efficiency.api import comparisons

    inline = name_submissions(options)
    with terminal.reporting(quiet):
        outcome = comparisons.run_comparison(workloads.for_other_processes(options), inline)
        return Results.of_trials(outcome.folder, outcome.trial_folders)


@takes_options_of(CalibrationConfig)
def calibrate(*, quiet: bool = False, **options: Any) -> Path:
    """Finds a workload's target and budget by tuning baselines, as `algoeff calibrate` does.

    Args:
        quiet: Show only warnings.
        **options: The flags of `algoeff calibrate`. `workload`, `framework` and `experiment_dir`
            are required. `workload` may be the result of `define_workload`.

    Returns:
        The targets file. Pass it to `run`, `study` and `score` as `workload_targets`.

    Raises:
        InputError: If an option is wrong, or the baselines do not beat an untrained model.
        TrialsFailedError: If a baseline's trial has crashed.

    Example:
        >>> from algorithmic_efficiency import api
        >>> targets = api.calibrate(
        ...     workload="mnist_mini", framework="pytorch", baselines=["adamw"], steps=40,
        ...     num_tuning_trials=2, num_seeds=2, experiment_dir="runs/calibration", quiet=True,
        ... )
        >>> print(targets)
        runs/calibration/targets.json
    """
    from algorithmic_efficiency.api import studies

    config = CalibrationConfig.from_keywords(workloads.for_other_processes(options))
    with terminal.reporting(quiet):
        return studies.run_calibration(config)


def name_submissions(options: dict[str, Any]) -> dict[str, InlineSubmission]:
    """Puts a text in place of each of the `submissions`, and returns those that have no file."""
    inline: dict[str, InlineSubmission] = {}
    given = options.get("submissions")
    if given is not None and not isinstance(given, str):
        submissions = _submissions(given)
        options["submissions"] = list(map(str, submissions))
        inline = {str(one): one for one in submissions if isinstance(one, InlineSubmission)}
    return inline


def _submission(given: Any, name: str | None = None) -> str | InlineSubmission:
    """Returns what the command line would be given for a submission, if it has a name or a file."""
    if isinstance(given, ModuleType) and given.__name__ != "__main__":
        given = getattr(given, "__file__", None) or given
    if _makes_an_optimizer(given):
        given = NamedOptimizer.of_installed(given) or InlineSubmission.of_optimizer(given, name)
    if isinstance(given, str | PathLike | NamedOptimizer):
        return f"{name}={given}" if name else str(given)
    return given if isinstance(given, InlineSubmission) else InlineSubmission.of(given, name)


def _makes_an_optimizer(given: Any) -> bool:
    if inspect.isclass(given):
        return hasattr(given, "step") and not hasattr(given, "update_params")
    return inspect.isfunction(given) or isinstance(given, functools.partial)


def _submissions(given: Any) -> list[str | InlineSubmission]:
    if isinstance(given, Mapping) and "update_params" not in given:
        return [_submission(one, str(name)) for name, one in given.items()]
    is_list = isinstance(given, Iterable) and not isinstance(given, Mapping)
    submissions = [_submission(one) for one in (given if is_list else [given])]
    names = list(map(str, submissions))
    for one in submissions:
        if isinstance(one, InlineSubmission) and names.count(one.name) > 1:
            raise InputError(
                f"Two submissions are called {one.name!r}. Give each its name, as in "
                "submissions={'mine': mine, 'other': other}."
            )
    return submissions
