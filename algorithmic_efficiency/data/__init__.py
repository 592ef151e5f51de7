"""Preparing data, and reading it as batches. NumPy only."""
