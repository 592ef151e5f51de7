"""Schedules for both frameworks: from `global_step` to a share of the peak rate."""

import math
import types
from collections.abc import Callable
from typing import Any, Protocol

# What a schedule needs of `jax.numpy`, for plain numbers.
PLAIN = types.SimpleNamespace(
    cos=math.cos, minimum=min, where=lambda test, yes, no: yes if test else no
)


class Schedule(Protocol):
    def __call__(self, step: Any, xp: Any = PLAIN) -> Any:
        """For a traced step, such as optax's count, `xp` is `jax.numpy`."""


def _after_warmup(warmup_steps: float, share: Callable[[Any, Any], Any]) -> Schedule:
    def schedule(step: Any, xp: Any = PLAIN) -> Any:
        rising = step / max(warmup_steps, 1)
        return xp.where(step < warmup_steps, rising, share(step - warmup_steps, xp))

    return schedule


def warmup_constant(horizon: float, warmup_factor: float) -> Schedule:
    """Rises from 0 over the first `warmup_factor` of the horizon, and stays at 1."""
    return _after_warmup(int(warmup_factor * horizon), lambda step, xp: 1.0)


def warmup_cosine(horizon: float, warmup_factor: float, *, rises_again: bool = False) -> Schedule:
    """The same warm-up, then half a cosine down to 0 at the horizon.

    Past the horizon the official JAX baselines stay at 0, and the PyTorch ones follow the cosine
    back up, which is `rises_again`.
    """
    warmup_steps = int(warmup_factor * horizon)
    cosine_steps = max(horizon - warmup_steps, 1)

    def share(step: Any, xp: Any) -> Any:
        progress = step / cosine_steps
        return (1 + xp.cos(math.pi * (progress if rises_again else xp.minimum(progress, 1)))) / 2

    return _after_warmup(warmup_steps, share)


def warmup_linear(
    horizon: float, warmup_factor: float, decay_steps_factor: float, end_factor: float
) -> Schedule:
    """The same warm-up, a line down to `end_factor` over a share of the rest, and a plateau."""
    warmup_steps = int(warmup_factor * horizon)
    decay_steps = max(int((horizon - warmup_steps) * decay_steps_factor), 1)
    return _after_warmup(
        warmup_steps, lambda step, xp: 1 - (1 - end_factor) * xp.minimum(step / decay_steps, 1)
    )
