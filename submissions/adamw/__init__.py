"""AdamW with warm-up and cosine decay (Loshchilov and Hutter, 2019)."""

# Raise this when the trajectory changes. See tests/algorithms/revisions.py.
REVISION = 1
