"""The run that this process belongs to, for the official functions that take no such argument."""

import contextlib
import os
from collections.abc import Iterator

from algorithmic_efficiency.backends.base import Backend

# Both are None outside a run.
framework: str | None = None
backend: Backend | None = None


@contextlib.contextmanager
def run_of(run_framework: str, run_backend: Backend) -> Iterator[None]:
    """Enter this before importing the submission, which may ask about the run at once."""
    global framework, backend
    framework, backend = run_framework, run_backend
    if framework == "pytorch":
        # Some take their schedule from optax, and JAX would claim most of every GPU's memory.
        os.environ["JAX_PLATFORMS"] = "cpu"
    try:
        yield
    finally:
        framework = backend = None
