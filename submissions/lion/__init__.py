"""Lion, which steps by the sign of its momentum (Chen et al., 2023)."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
