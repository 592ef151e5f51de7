"""The run that this process belongs to, for the official functions that take no such argument."""

from algorithmic_efficiency.backend import Backend

# The runner sets this before it imports the submission. None outside a run.
backend: Backend | None = None
