"""Reference results of `algoeff compare`. `python -m benchmarks.reference_results` makes them."""
