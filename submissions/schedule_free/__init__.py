"""Schedule-Free AdamW, which won the self-tuning ruleset (Defazio et al., 2024)."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
