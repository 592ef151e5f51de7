"""LAMB: AdamW with each tensor's step scaled to its norm (You et al., 2020)."""
