"""`algoeff doctor`: runs the checks for each installed framework, and reports them."""

import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from algorithmic_efficiency.backends import cards
from algorithmic_efficiency.check import results
from algorithmic_efficiency.check.results import Result
from algorithmic_efficiency.config import FRAMEWORKS
from algorithmic_efficiency.config.doctor import DoctorConfig
from algorithmic_efficiency.doctor import collective, device, references, training
from algorithmic_efficiency.doctor.processes import ProcessError, Processes
from algorithmic_efficiency.doctor.report import Report
from algorithmic_efficiency.errors import require_extra
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.launch.launcher import Launcher

_ON_THE_DEVICES: dict[str, Callable[[Processes, device.Devices], Result]] = {
    "references": references.check,
    "collective": collective.check,
    "training": training.check,
}


def check(config: DoctorConfig) -> bool:
    """Prints each result as it comes, writes the report, and returns True if all is well."""
    frameworks, present = _frameworks(config.framework), cards.find()
    report = Report(Path(config.output).expanduser(), present)

    def show(line: str) -> None:
        terminal.show(terminal.plain(line))
        report.add_result(line)

    for index, card in enumerate(present):
        show(f"Card {index}: {card}")
    if not present:
        show("No NVIDIA card was found.")
    every = []
    with (
        tempfile.TemporaryDirectory(prefix="algoeff-doctor-") as scratch,
        Launcher(_defaults(scratch) | os.environ.copy()) as launcher,
    ):
        for framework in frameworks:
            show(framework)
            processes = Processes(framework, launcher, Path(scratch), config.timeout)
            for name, result in _check_framework(processes, config, present):
                report.add_output(f"{framework}, {name}", processes.outputs)
                processes.outputs.clear()
                show(f"  {result.status:<13}{name:<12}{result.text.strip()}")
                every.append(result)
    show(results.tally(every))
    terminal.show(f"Report: {terminal.plain(report.path)}")
    return not any(result.status == "FINDING" for result in every)


def _frameworks(chosen: str | None) -> list[str]:
    """Returns those that are installed, and raises InputError if the chosen one or none is."""
    installed = [n for n, needs in FRAMEWORKS.items() if all(map(importlib.util.find_spec, needs))]
    if chosen or not installed:
        name = chosen or "pytorch"
        purpose = f"--framework={name}" if chosen else "No framework is installed. Training"
        require_extra(name, purpose, *FRAMEWORKS[name])
        return [name]
    return installed


def _defaults(scratch: str) -> dict[str, str]:
    """Returns variables that save memory and time. Those of the user take precedence."""
    return {
        # Models this small gain nothing from threads, which on a busy machine wait for each other.
        "OMP_NUM_THREADS": "1",
        # Otherwise JAX takes most of a card, which other jobs may be using.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # The three training runs compile the same programs.
        "JAX_COMPILATION_CACHE_DIR": f"{scratch}/compiled",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def _check_framework(
    processes: Processes, config: DoctorConfig, present: list[cards.Card]
) -> Iterator[tuple[str, Result]]:
    result, devices = device.check(processes, config.device, present)
    yield "device", result
    for name in filter(config.checks.__contains__, _ON_THE_DEVICES):
        if devices is None:
            result = results.not_checked("The device does not work.")
        else:
            try:
                result = _ON_THE_DEVICES[name](processes, devices)
            except ProcessError as error:
                result = results.found(str(error))
        yield name, result
