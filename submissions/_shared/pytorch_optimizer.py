"""A base class and helpers for the bundled PyTorch optimizers."""

import math
from typing import Any, Generic, TypeVar

import torch

from .settings import AdamSettings, ScheduledSettings

S = TypeVar("S", bound=ScheduledSettings)
Tensors = list[torch.Tensor]


class Optimizer(torch.optim.Optimizer, Generic[S]):
    """A subclass implements `update`, and either lists its `buffers` or overrides `new_state`."""

    # The names of each parameter's state tensors. They have its shape, and start at 0.
    buffers: tuple[str, ...] = ()

    def __init__(self, model: torch.nn.Module, settings: S) -> None:
        super().__init__(model.parameters(), {"lr": settings.learning_rate, "step": 0})
        self.settings = settings
        for name, param in model.named_parameters():
            self.state[param] = self.new_state(name, param.detach())

    def new_state(self, name: str, param: torch.Tensor) -> dict[str, Any]:
        """Returns the initial optimizer state of one parameter."""
        return {buffer: torch.zeros_like(param) for buffer in self.buffers}

    def update(self, params: Tensors, grads: Tensors, rate: float, t: int) -> None:
        """Updates the parameters that have a gradient, in place.

        `rate` is this step's learning rate, and `t` counts the updates from 1.
        """
        raise NotImplementedError

    def gather(self, buffer: str, params: Tensors) -> Tensors:
        """Returns the named state tensor of each parameter."""
        return [self.state[param][buffer] for param in params]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        group["step"] += 1
        if params := [param for param in group["params"] if param.grad is not None]:
            self.update(params, [param.grad for param in params], group["lr"], group["step"])


def update_moments(
    settings: AdamSettings, grads: Tensors, m: Tensors, v: Tensors, t: int
) -> tuple[tuple[torch.Tensor, ...], float]:
    """Updates Adam's two moments in place, and returns `denominators` and `scale`.

    Adam's direction is `scale * m / denominators`. Both bias corrections are folded into the scale,
    which saves two passes over the weights.
    """
    correction1, correction2 = settings.corrections(t)
    torch._foreach_lerp_(m, grads, settings.one_minus_beta1)
    torch._foreach_mul_(v, settings.beta2)
    torch._foreach_addcmul_(v, grads, grads, 1 - settings.beta2)
    denominators = torch._foreach_sqrt(v)
    torch._foreach_add_(denominators, settings.epsilon * math.sqrt(correction2))
    return denominators, math.sqrt(correction2) / correction1
