"""Sets a workload's target, budget, step hint and evaluation period, from tuned baselines.

Give the file that it writes to run, study and score as --workload_targets. The same command again
continues where it stopped.

Example:
  algoeff calibrate --workload=ogbg_custom --data_dir=~/data --framework=pytorch \\
      --experiment_dir=runs/calibration --output=tox21.json
"""

import logging
from pathlib import Path
from typing import Any

from absl import flags

from algorithmic_efficiency.cli import many_trials
from algorithmic_efficiency.distributed.signals import Interrupted
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.loading import registry

# The algorithms with which AlgoPerf's own targets were set.
_BASELINES = ["adamw", "nadamw", "nesterov", "heavy_ball"]

_log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    many_trials.define_flags(values)
    flags.DEFINE_string("workload", None, "Required. A name or a folder.", flag_values=values)
    flags.DEFINE_string(
        "output",
        None,
        "The file to write or add to. Default: targets.json in --experiment_dir.",
        flag_values=values,
    )
    flags.DEFINE_list("baselines", _BASELINES, "Each needs a search space.", flag_values=values)
    flags.DEFINE_integer("num_seeds", 5, "Reruns of each finalist.", 2, 1000, flag_values=values)
    flags.DEFINE_integer(
        "steps", None, "The longest budget. Default: the step hint.", 1, 10**9, flag_values=values
    )


def main(values: flags.FlagValues) -> int:
    many_trials.require(values, "calibrate", "workload", "framework", "experiment_dir", "baselines")
    name = registry.workload(values.workload).name
    if any(option.strip().startswith("step_hint") for option in values.workload_options):
        raise InputError("calibrate sets step_hint. Drop it from --workload_options; see --steps.")
    from algorithmic_efficiency.study import calibration, view

    output = Path(values.output or Path(values.experiment_dir, "targets.json")).expanduser()
    calibration.read_file(output)
    try:
        entry = calibration.Calibration(
            template=many_trials.template(values),
            resources=many_trials.resources(values),
            workload=values.workload,
            baselines=many_trials.names(values, "baselines"),
            seeds=values.num_seeds,
            steps=values.steps,
        ).run()
    except Interrupted as stop:
        _log.warning("%s. The same command continues the calibration.", stop)
        return stop.exit_status
    except calibration.Unfinished as error:
        failures = view.details(error.standings, error.books, ["failed"])
        return many_trials.report_unfinished(error.standings, failures)
    calibration.add_to_file(output, name, entry)
    print(_describe(name, entry))
    print(terminal.plain(f"Use it with --workload_targets={output}"))
    return 0


def _describe(name: str, entry: dict[str, Any]) -> str:
    rows = [
        (finalist, ", ".join(map(str, runs["steps_to_target"])))
        for finalist, runs in entry["calibration"]["finalists"].items()
    ]
    return (
        f"{name}: validation {entry['metric']} {entry['validation_target']} within "
        f"{entry['budget_steps']} steps, evaluated every {entry['eval_period_steps']}.\n"
        + terminal.table(("finalist", "steps to the target, by seed"), rows)
    )
