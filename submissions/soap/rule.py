"""SOAP's update of one tensor, in either framework.

The first gradient only sets the factors and the bases. From then on both are updated after the
step, so that no gradient is projected on a basis that was computed from it.
"""

from collections.abc import Callable
from typing import Any

from algorithmic_efficiency.spec import Tensor

from .settings import SOAPSettings


def new_state(
    settings: SOAPSettings,
    shape: tuple[int, ...],
    zeros: Callable[[Any], Tensor],
    eye: Callable[[int], Tensor],
) -> dict[str, Any]:
    """Returns the initial state, with the factors and bases keyed by axis.

    A vector has neither, so its update is AdamW's.
    """
    axes = {
        axis: length
        for axis, length in enumerate(shape)
        if len(shape) > 1 and 1 < length <= settings.max_preconditioner_dim
    }
    return {
        "m": zeros(shape),
        "v": zeros(shape),
        "factors": {axis: zeros((length, length)) for axis, length in axes.items()},
        "bases": {axis: eye(length) for axis, length in axes.items()},
    }


def step(
    settings: SOAPSettings,
    param: Tensor,
    grad: Tensor,
    state: dict[str, Any],
    rate: float,
    corrections: tuple[float, float],
) -> tuple[Tensor, dict[str, Any]]:
    bases = state["bases"]
    m = settings.beta1 * state["m"] + settings.one_minus_beta1 * grad
    v = settings.beta2 * state["v"] + (1 - settings.beta2) * _rotated(grad, bases) ** 2
    direction = _rotated(m, bases) / ((v / corrections[1]) ** 0.5 + settings.epsilon)
    direction = _rotated(direction, {axis: basis.T for axis, basis in bases.items()})
    updated = (1 - rate * settings.weight_decay) * param - rate / corrections[0] * direction
    return updated, state | {"m": m, "v": v}


def new_factors(
    settings: SOAPSettings, grad: Tensor, factors: dict[int, Tensor]
) -> dict[int, Tensor]:
    new = {}
    for axis, factor in factors.items():
        rows = grad.swapaxes(0, axis).reshape(len(factor), -1)
        new[axis] = settings.beta2 * factor + (1 - settings.beta2) * (rows @ rows.T)
    return new


def _rotated(tensor: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for axis, basis in bases.items():
        tensor = (tensor.swapaxes(axis, -1) @ basis).swapaxes(axis, -1)
    return tensor
