"""Preparing data and reading it in batches, with NumPy and neither framework."""
