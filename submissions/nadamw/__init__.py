"""NAdamW with warm-up and cosine decay: the benchmark's baseline."""
