"""Adafactor, with factored second moments, as in the benchmark's baseline."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
