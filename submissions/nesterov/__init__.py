"""SGD with Nesterov momentum, warm-up and linear decay."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
