"""Schedule-Free AdamW, which won the self-tuning ruleset (Defazio et al., 2024)."""
