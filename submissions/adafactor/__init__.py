"""Adafactor, with factored second moments, as the benchmark's baseline has it."""
