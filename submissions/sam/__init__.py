"""Sharpness-aware minimisation on AdamW: two gradients per step (Foret et al., 2021)."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
