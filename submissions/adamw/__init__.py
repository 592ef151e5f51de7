"""AdamW with warm-up and cosine decay (Loshchilov and Hutter, 2019)."""
