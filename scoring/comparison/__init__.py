"""The results of `algoeff compare`: speed-ups over AdamW, the verdict and the report."""
