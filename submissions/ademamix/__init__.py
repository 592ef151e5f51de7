"""AdEMAMix: AdamW with a second, much slower momentum (Pagliardini et al., 2024)."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
