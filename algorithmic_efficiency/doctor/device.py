"""The build and the devices that a framework has found, and whether it leaves a card unused."""

import collections
import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from algorithmic_efficiency.backends import builds, diagnosis
from algorithmic_efficiency.backends.builds import Build
from algorithmic_efficiency.backends.cards import Card
from algorithmic_efficiency.check.results import Result, found, passed
from algorithmic_efficiency.doctor.processes import ProcessError, Processes, start_backend
from algorithmic_efficiency.io import json_files


class Devices(NamedTuple):
    # "cpu", "cuda" or "mps".
    type: str
    names: list[str]


def check(processes: Processes, device: str, cards: list[Card]) -> tuple[Result, Devices | None]:
    """Returns the result, and the devices unless they do not work."""
    saved_build = processes.new_folder() / "build.json"
    inspect = functools.partial(_inspect, processes.framework, device, saved_build)
    try:
        devices = Devices(*processes.call(inspect, devices=None)[0])
    except ProcessError as error:
        if not saved_build.exists():
            return found(f"{processes.framework} cannot be imported. {error} Reinstall it."), None
        build = json_files.read(saved_build, Build)
        obstacle = builds.known_obstacle(build, cards) if device != "cpu" else None
        return found(f"{build} cannot compute on --device={device}. {error}", obstacle or ""), None

    build = json_files.read(saved_build, Build)
    counts = collections.Counter(devices.names)
    text = f"{build}, on {' and '.join(f'{count} x {name}' for name, count in counts.items())}."
    if devices.type != "cpu" or device == "cpu" or not cards:
        return passed(text), devices
    text += f" It does not use the {cards[0].name}. {diagnosis.why_unused(build, cards)}"
    return passed(text) if build.hidden_by else found(text), devices


def _inspect(framework: str, device: str, saved_build: Path) -> Devices:
    # First, since it is needed most when the rest fails.
    json_files.write(saved_build, dataclasses.asdict(diagnosis.installed_build(framework)))
    backend = start_backend(framework, device)
    # Small whole numbers, so that the product is exact in any order of summation.
    matrix = np.random.RandomState(0).randint(-4, 5, (256, 256)).astype(np.float32)
    squares = diagnosis.probes(framework).multiply_on_each_device(backend.device_type, matrix)
    for index, (name, square) in enumerate(squares):
        if not np.array_equal(square, matrix @ matrix):
            raise ArithmeticError(f"Device {index} ({name}) gives a wrong matrix product.")
    return Devices(backend.device_type, [name for name, _ in squares])
