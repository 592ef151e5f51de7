"""SOAP: Adam in the eigenbasis of Shampoo's factors (Vyas et al., 2024)."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
