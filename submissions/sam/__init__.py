"""Sharpness-aware minimisation on AdamW: two gradients a step (Foret et al., 2021)."""
