"""Asking a question in another process, whose failure is an answer too."""

import dataclasses
import pickle
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import text
from algorithmic_efficiency.memory.job import Estimate, Job

# An estimate's process must leave the GPUs alone.
WITHOUT_GPUS = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


@dataclasses.dataclass(frozen=True)
class Failure:
    """Why there is no answer."""

    reason: str
    # Whether it was an InputError, and not a crash.
    is_refusal: bool = False


def estimate(job: Job) -> Estimate:
    """Calls `search.estimate`, which only the other process has to import."""
    from algorithmic_efficiency.memory import search

    return search.estimate(job)


def answer(question: Callable[[], Any], file: Path) -> None:
    """Runs in the other process, and writes the result or a `Failure`. None is not written."""
    try:
        result = question()
    except InputError as error:
        result = Failure(str(error), is_refusal=True)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not _is_library(frame.filename)]
        place = (own or frames)[-1]
        summary = f"{type(error).__name__}: {error}".partition("\n")[0]
        result = Failure(f"{summary:.300} ({place.filename}, line {place.lineno})")
    if result is not None:
        file.write_bytes(pickle.dumps(result))


def _is_library(file: str) -> bool:
    return "site-packages" in file or Path(file).parent == Path(__file__).parent


def read(file: Path, output: Path, status: int) -> Any:
    """Returns what `answer` wrote, given the process's output and its exit status."""
    if file.exists():
        return pickle.loads(file.read_bytes())
    return Failure(f"Its process ended with status {status}. {text.tail(output, 500)}".strip())


def main() -> None:
    """The main function of a process that gets the arguments of `answer` as a pickle."""
    answer(*pickle.load(sys.stdin.buffer))
