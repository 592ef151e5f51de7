"""Planning a study, for the Python API and the command line alike."""

import csv
import io
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from algorithmic_efficiency.api import training, workloads
from algorithmic_efficiency.api.signatures import takes_options_of
from algorithmic_efficiency.config.plan import PlanConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import files, terminal
from algorithmic_efficiency.loading.inline import InlineSubmission

if TYPE_CHECKING:
    import pandas as pd


@takes_options_of(PlanConfig)
def plan(*, quiet: bool = False, **options: Any) -> "pd.DataFrame":
    """Estimates the memory, micro-batches, disk and hours of a study, as `algoeff plan` does.

    It needs no data and no GPU. Each estimate is made in a process of its own.

    Args:
        quiet: Show only warnings.
        **options: The flags of `algoeff plan`. `submissions` and `workloads` are required, and
            take what they take in `study`.

    Returns:
        A row for each submission and workload, with the columns of the command's CSV file. If a
        submission cannot run on a simulated device, its memory is missing and `problem` says why.

    Raises:
        InputError: If an option is wrong, or a submission or a workload does not exist.

    Example:
        >>> from algorithmic_efficiency import api
        >>> table = api.plan(
        ...     submissions=["nadamw"], workloads=["fastmri"], framework="pytorch",
        ...     device_memory_gb=6, time_steps=False, quiet=True,
        ... )
        >>> table[["workload", "micro_batches", "fits"]]
          workload  micro_batches  fits
        0  fastmri              4  True
    """
    import pandas as pd

    inline = training.name_submissions(options)
    with terminal.reporting(quiet), tempfile.TemporaryDirectory() as scratch:
        saved = workloads.for_other_processes(
            {"workloads": options.get("workloads"), "experiment_dir": scratch}
        )
        return pd.DataFrame(run_plan(options | {"workloads": saved["workloads"]}, inline))


def run_plan(
    options: Mapping[str, Any], inline: Mapping[str, InlineSubmission] | None = None
) -> list[dict[str, Any]]:
    """Makes the plan, shows it, writes any --output, and returns its rows."""
    config = PlanConfig.from_keywords(options)
    from algorithmic_efficiency.planning import display, runner

    output = Path(config.output).expanduser() if config.output else None
    if output is not None and (output.is_dir() or not output.parent.is_dir()):
        raise InputError(f"--output is {output}. Name a file in a folder that exists.")
    made = runner.make_plan(config, inline or {})
    terminal.show(display.describe(made))
    rows = made.rows()
    if output is not None:
        _write(rows, output)
    return rows


def _write(rows: list[dict[str, Any]], output: Path) -> None:
    content = io.StringIO()
    writer = csv.DictWriter(content, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    try:
        with files.replacing(output) as file:
            file.write(content.getvalue().encode())
    except OSError as error:
        raise InputError(f"Cannot write --output={output}: {error.strerror}.") from None
