"""Learning rate schedules for both frameworks.

A schedule maps `global_step` to a fraction of the peak learning rate. Its `horizon` is the number
of steps that it is planned for, usually the workload's step hint.
"""

import math
import types
from collections.abc import Callable
from typing import Any, Protocol

# Stands in for `jax.numpy` when the step is a Python number.
PLAIN = types.SimpleNamespace(
    cos=math.cos, minimum=min, where=lambda test, yes, no: yes if test else no
)


class Schedule(Protocol):
    def __call__(self, step: Any, xp: Any = PLAIN) -> Any:
        """Returns the fraction for `step`. If JAX traces the step, pass `jax.numpy` as `xp`."""


def _after_warmup(warmup_steps: float, share: Callable[[Any, Any], Any]) -> Schedule:
    def schedule(step: Any, xp: Any = PLAIN) -> Any:
        warming_up = step / max(warmup_steps, 1)
        return xp.where(step < warmup_steps, warming_up, share(step - warmup_steps, xp))

    return schedule


def warmup_constant(horizon: float, warmup_factor: float) -> Schedule:
    """Returns a linear warm-up from 0 over `warmup_factor` of the horizon, then a constant 1."""
    return _after_warmup(int(warmup_factor * horizon), lambda step, xp: 1.0)


def warmup_cosine(horizon: float, warmup_factor: float, *, rises_again: bool = False) -> Schedule:
    """Returns a linear warm-up, then a cosine decay that reaches 0 at the horizon.

    Past the horizon the official JAX baselines stay at 0, and the PyTorch ones follow the cosine
    back up. `rises_again` selects the second behavior.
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
    """Returns a linear warm-up, then a linear decay to `end_factor`, where it stays.

    The decay takes `decay_steps_factor` of the steps that remain after the warm-up.
    """
    warmup_steps = int(warmup_factor * horizon)
    decay_steps = max(int((horizon - warmup_steps) * decay_steps_factor), 1)
    return _after_warmup(
        warmup_steps, lambda step, xp: 1 - (1 - end_factor) * xp.minimum(step / decay_steps, 1)
    )


def warmup_stable_decay(horizon: float, warmup_factor: float, decay_factor: float) -> Schedule:
    """Returns a linear warm-up, a constant 1, and a linear decay that reaches 0 at the horizon.

    The decay takes `decay_factor` of the horizon, or all that the warm-up leaves if that is less.
    """
    warmup_steps = int(warmup_factor * horizon)
    remaining = horizon - warmup_steps
    decay_steps = max(min(int(decay_factor * horizon), remaining), 1)

    def share(step: Any, xp: Any) -> Any:
        steps_left = remaining - xp.minimum(step, remaining)
        return xp.minimum(steps_left / decay_steps, 1)

    return _after_warmup(warmup_steps, share)
