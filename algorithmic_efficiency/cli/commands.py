"""The commands. Each takes its parsed flags as keywords, and returns the exit status.

They import what they need only when they are called, so that `--help` stays quick.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.config.compare import CompareConfig
from algorithmic_efficiency.config.data import PrepareConfig, VerifyConfig
from algorithmic_efficiency.config.doctor import DoctorConfig
from algorithmic_efficiency.config.fields import Config
from algorithmic_efficiency.config.plan import PlanConfig
from algorithmic_efficiency.config.score import ScoreConfig
from algorithmic_efficiency.config.study import CalibrationConfig, StudyConfig
from algorithmic_efficiency.config.sweep import SweepConfig
from algorithmic_efficiency.config.tools import CheckConfig, ListConfig, NewConfig

Flags = dict[str, Any]


def _run(flags: Flags) -> None:
    config = RunConfig.from_keywords(flags)
    from algorithmic_efficiency.training import monitor, runner

    monitor.may_end_process = True
    runner.run(config)


def _study(flags: Flags) -> int:
    from algorithmic_efficiency.api import studies

    return 0 if studies.run_study(flags).succeeded else 1


def _sweep(flags: Flags) -> int:
    from algorithmic_efficiency.api import sweeps

    return 0 if sweeps.run_sweep(flags).succeeded else 1


def _compare(flags: Flags) -> int:
    from algorithmic_efficiency.api import comparisons

    return 0 if comparisons.run_comparison(flags).succeeded else 1


def _plan(flags: Flags) -> int:
    from algorithmic_efficiency.api import plans

    return 1 if any(row["fits"] is None for row in plans.run_plan(flags)) else 0


def _calibrate(flags: Flags) -> None:
    from algorithmic_efficiency import api

    api.calibrate(**flags)


def _score(flags: Flags) -> None:
    from algorithmic_efficiency import api

    api.score(**flags)


def _prepare_data(flags: Flags) -> None:
    from algorithmic_efficiency import api

    api.prepare_data(**flags)


def _verify_data(flags: Flags) -> None:
    from algorithmic_efficiency.api import data

    data.verify(VerifyConfig.from_keywords(flags))


def _new(flags: Flags) -> None:
    from algorithmic_efficiency.cli import new

    config = NewConfig.from_keywords(flags)
    (new.write_workload if config.workload else new.write_submission)(config)


def _check(flags: Flags) -> int:
    config = CheckConfig.from_keywords(flags)
    from algorithmic_efficiency.check import runner

    return 0 if runner.check(config) else 1


def _doctor(flags: Flags) -> int:
    config = DoctorConfig.from_keywords(flags)
    from algorithmic_efficiency.doctor import runner

    return 0 if runner.check(config) else 1


def _list(flags: Flags) -> None:
    from algorithmic_efficiency.cli import listing

    workload = ListConfig.from_keywords(flags).workload
    print(listing.describe_workload(workload) if workload else listing.describe_everything())


class Command(NamedTuple):
    config_class: type[Config]
    main: Callable[[Flags], int | None]
    # Its line in `algoeff --help`.
    summary: str
    # Shown after a signal has stopped it.
    how_to_continue: str = "The same command continues where it stopped."


COMMANDS = {
    command.config_class.command: command
    for command in (
        Command(
            RunConfig,
            _run,
            "Train one submission on one workload.",
            "Add --resume_last_run to the same command to continue.",
        ),
        Command(
            StudyConfig, _study, "Run several submissions on several workloads, and rank them."
        ),
        Command(CompareConfig, _compare, "Tune an optimizer, and give its speed-up over AdamW."),
        Command(SweepConfig, _sweep, "Train on a grid of settings, and draw the figures."),
        Command(
            PlanConfig,
            _plan,
            "Estimate the memory, the disk and the hours that a study needs.",
            "Run it again to get the plan.",
        ),
        Command(CalibrationConfig, _calibrate, "Find a target and a budget for a workload."),
        Command(ScoreConfig, _score, "Score a folder of logs, and write the report."),
        Command(PrepareConfig, _prepare_data, "Download or convert a workload's data."),
        Command(VerifyConfig, _verify_data, "Check prepared data for damage."),
        Command(NewConfig, _new, "Write a submission or a workload to start from."),
        Command(
            CheckConfig, _check, "Try a submission, and say what would go wrong in a long run."
        ),
        Command(DoctorConfig, _doctor, "Check this machine's devices and installation."),
        Command(ListConfig, _list, "List the workloads and the bundled algorithms."),
    )
}
