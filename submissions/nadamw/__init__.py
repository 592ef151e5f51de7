"""NAdamW with warm-up and cosine decay: the benchmark's baseline."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
