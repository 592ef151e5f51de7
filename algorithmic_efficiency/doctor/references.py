"""Whether each workload's model, at its mini's size, computes on this device what it does on a CPU.

`python -m benchmarks.doctor_references` writes the file of reference outputs.
"""

import dataclasses
import functools
import math
import traceback
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency import rules
from algorithmic_efficiency.backends import diagnosis, nesting
from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.check.results import Result, found, passed
from algorithmic_efficiency.doctor import batches
from algorithmic_efficiency.doctor.device import Devices
from algorithmic_efficiency.doctor.processes import Processes, start_backend
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.loading import registry

FILE = Path(__file__).with_name("references.json")
# Relative errors. A ReLU that rounds to the other side of zero changes a gradient by a whole term.
TOLERANCES = {"outputs": 1e-3, "loss": 1e-3, "gradients": 3e-2}
# A gradient that is zero but for rounding is measured against this share of the largest one.
_SMALLEST_GRADIENT = 1e-3
# SpecAugment draws from the device's own generator.
_WITHOUT_RANDOMNESS = {"time_masks": 0, "frequency_masks": 0}

# For each array of a kind in TOLERANCES, by name: its norm, and its products with fixed noise.
Summaries = dict[str, dict[str, list[float]]]


def load() -> dict[str, Any]:
    """Returns, for each mini, its `batch` and `num_outputs`, and each framework's `Summaries`."""
    return json_files.read(FILE, dict[str, Any])


def check(
    processes: Processes, devices: Devices, references: Mapping[str, Any] | None = None
) -> Result:
    references, framework = references or load(), processes.framework
    (computed,) = processes.call(
        functools.partial(_compute_all, framework, devices.type, references)
    )
    problems, largest = [], 0.0
    for name, reference in references.items():
        if isinstance(computed[name], str):
            problems.append(f"{name} fails: {computed[name]}.")
            continue
        for kind, (error, where) in errors(computed[name], reference[framework]).items():
            largest = max(largest, error)
            if error > TOLERANCES[kind]:
                place = f" of {where}" if kind == "gradients" else ""
                problems.append(f"{name} has an error of {error:.2g} in the {kind}{place}.")
    if problems:
        return found(*problems, "Do not trust results from this installation, and report this.")
    return passed(
        f"{len(references)} models match in outputs, loss and gradients, to {largest:.1g}."
    )


def errors(got: Summaries, expected: Summaries) -> dict[str, tuple[float, str]]:
    """Returns each kind's largest relative error, and its array. NaN counts as infinite."""
    worst = {}
    for kind, arrays in expected.items():
        floor = _SMALLEST_GRADIENT * max(norm for norm, *_ in arrays.values())
        by_array = dict.fromkeys(arrays.keys() ^ got[kind].keys(), math.inf)
        for name in arrays.keys() & got[kind].keys():
            gap = np.abs(np.subtract(got[kind][name], arrays[name])).max()
            by_array[name] = math.inf if np.isnan(gap) else gap / max(arrays[name][0], floor)
        worst[kind] = max((float(error), name) for name, error in by_array.items())
    return worst


def _compute_all(
    framework: str, device: str, references: Mapping[str, Any]
) -> dict[str, Summaries | str]:
    backend = start_backend(framework, device)
    computed: dict[str, Summaries | str] = {}
    for name, reference in references.items():
        try:
            computed[name] = compute(name, reference, framework, backend)
        # Which models fail and which do not tells which of the GPU's libraries is broken.
        except Exception as error:
            traceback.print_exc()
            computed[name] = f"{type(error).__name__}: {str(error).partition(chr(10))[0]:.200}"
    return computed


def compute(name: str, reference: Mapping[str, Any], framework: str, backend: Backend) -> Summaries:
    """Runs a mini's model forwards and backwards on its stored batch, with seeded weights."""
    spec = registry.workload(name)
    options = {key: off for key, off in _WITHOUT_RANDOMNESS.items() if hasattr(spec.model, key)}
    spec = dataclasses.replace(spec, model=dataclasses.replace(spec.model, **options))
    batch = batches.from_json(reference["batch"], spec)
    pipeline = batches.OneBatch(spec, batch, reference["num_outputs"])
    workload_class = registry.workload_module(spec, f"{framework}_model").Workload
    workload = workload_class(pipeline, rules.default_goal(name), backend)
    outputs, loss, gradients = backend.to_host(
        diagnosis.probes(framework).training_pass(workload, workload.place(batch), _weights)
    )
    return {
        "outputs": {"logits": _summary(nesting.leaves(outputs)[0], "logits", products=8)},
        "loss": {"summed": _summary(loss, "summed", products=0)},
        "gradients": {key: _summary(value, key, products=1) for key, value in gradients.items()},
    }


def _noise(name: str, shape: tuple[int, ...]) -> np.ndarray:
    # NumPy keeps RandomState's stream the same in every release.
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)


def _weights(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """None is zero, as some initial weights are, since those would hide the layers before them."""
    scale = math.prod(shape) ** -0.25 if len(shape) > 1 else 0.5
    return np.asarray(scale * _noise(name, shape), np.float32)


def _summary(array: np.ndarray, name: str, products: int) -> list[float]:
    """A product with noise changes by about the norm of whatever is added to the array."""
    values = array.astype(np.float64).ravel()
    numbers = np.linalg.norm(values), *(_noise(f"{name}?", (products, values.size)) @ values)
    return [float(f"{number:.7g}") for number in numbers]
