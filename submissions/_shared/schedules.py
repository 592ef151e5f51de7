"""Schedules, in plain Python for both frameworks: from `global_step` to a share of the peak."""

import math
from collections.abc import Callable

Schedule = Callable[[int], float]


def warmup_constant(horizon: float, warmup_factor: float) -> Schedule:
    """Rises from 0 over the first `warmup_factor` of the horizon, and stays at 1."""
    warmup_steps = int(warmup_factor * horizon)
    return lambda step: step / warmup_steps if step < warmup_steps else 1.0


def warmup_cosine(horizon: float, warmup_factor: float, *, rises_again: bool = False) -> Schedule:
    """The same warm-up, then half a cosine down to 0 at the horizon.

    Past the horizon the official JAX baselines stay at 0, and the PyTorch ones follow the cosine
    back up, which is `rises_again`.
    """
    warmup_steps = int(warmup_factor * horizon)
    cosine_steps = max(horizon - warmup_steps, 1)

    def schedule(step: int) -> float:
        if step < warmup_steps:
            return step / warmup_steps
        progress = (step - warmup_steps) / cosine_steps
        return (1 + math.cos(math.pi * (progress if rises_again else min(progress, 1)))) / 2

    return schedule
