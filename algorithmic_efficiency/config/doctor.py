"""The options of `algoeff doctor`."""

import dataclasses
from typing import ClassVar

from algorithmic_efficiency.config.fields import Config, option
from algorithmic_efficiency.config.run import DEVICES, FRAMEWORKS

CHECKS = ("device", "references", "collective", "training")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DoctorConfig(Config):
    """Checks this machine's devices and installation, and writes a report to attach to a bug.

    For each installed framework it names the build and the devices, and says what to install if a
    GPU is present but unused. It then compares small models with their reference outputs, sums an
    array over the devices, and trains, stops and resumes a run. It takes a few minutes, and
    downloads nothing. The exit status is 0 if it finds nothing, and 1 otherwise.

    For example:
      algoeff doctor
      algoeff doctor --framework=pytorch --checks=device
    """

    command: ClassVar = "doctor"

    framework: str | None = option(
        None, "The framework to check. By default, each that is installed.", choices=FRAMEWORKS
    )
    device: str = option("auto", "The device to check, as a run would choose it.", choices=DEVICES)
    checks: tuple[str, ...] = option(
        CHECKS, "The checks to run. The others need `device`, so it always runs.", choices=CHECKS
    )
    output: str = option("algoeff-doctor.txt", "The file to write the report to.")
    timeout: int = option(
        240, "Seconds after which one process counts as hung.", minimum=1, maximum=86_400
    )
