"""Muon: orthogonalised momentum for matrices, NAdamW for the rest (Jordan et al., 2024)."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
