"""LAMB: AdamW with each tensor's step scaled to its norm (You et al., 2020)."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
