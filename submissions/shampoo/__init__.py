"""Distributed Shampoo, which won the external-tuning ruleset (Shi et al., 2023)."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
