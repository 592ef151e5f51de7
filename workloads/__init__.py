"""One folder for each workload and its variants."""
