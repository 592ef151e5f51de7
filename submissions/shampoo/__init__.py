"""Distributed Shampoo, which won the external-tuning ruleset (Shi et al., 2023)."""
