"""Adafactor's update of one tensor, in either framework.

The Adafactor of optax and of PyTorch is a different algorithm: its second-moment decay follows a
power law, and it scales the update by the size of the weights.
"""

from collections.abc import Callable
from typing import Any

from algorithmic_efficiency.spec import Tensor
from algorithmic_efficiency.submissions._shared.settings import MomentumSettings

_DECAY = 0.99
_EPSILON = 1e-30


def new_state(shape: tuple[int, ...], zeros: Callable[[Any], Tensor]) -> dict[str, Tensor]:
    """Returns the initial state. The second moment is factored over the last two axes."""
    if len(shape) < 2:
        return {"m": zeros(shape), "v": zeros(shape)}
    *leading, rows, columns = shape
    return {
        "m": zeros(shape),
        "rows": zeros((*leading, rows)),
        "columns": zeros((*leading, columns)),
    }


def newest_weight(t: int) -> float:
    """Returns the bias-corrected weight of gradient `t` (counted from 1) in the second moment."""
    return (1 - _DECAY) / (1 - _DECAY**t)


def step(
    settings: MomentumSettings,
    param: Tensor,
    grad: Tensor,
    state: dict[str, Tensor],
    rate: float,
    weight: float,
) -> tuple[Tensor, dict[str, Tensor]]:
    """Returns the new parameter and state. `weight` comes from `newest_weight`."""
    squares = grad * grad + _EPSILON
    latest = (
        {"v": squares} if "v" in state else {"rows": squares.mean(-1), "columns": squares.mean(-2)}
    )
    new = {name: (1 - weight) * state[name] + weight * latest[name] for name in latest}
    if "v" in new:
        direction = grad * new["v"] ** -0.5
    else:
        # Their product could underflow, so the two are applied in turn.
        rows = new["rows"] / new["rows"].mean(-1)[..., None]
        direction = grad * rows[..., None] ** -0.5 * new["columns"][..., None, :] ** -0.5
    rms = (direction * direction).mean() ** 0.5
    new["m"] = settings.beta1 * state["m"] + direction * (
        settings.one_minus_beta1 * rate / rms.clip(min=1)
    )
    return (1 - rate * settings.weight_decay) * param - new["m"], new
