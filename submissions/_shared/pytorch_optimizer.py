"""What our own PyTorch optimizers have in common."""

import math
from typing import Any, Generic, TypeVar

import torch

from .settings import AdamSettings, ScheduledSettings

S = TypeVar("S", bound=ScheduledSettings)
Tensors = list[torch.Tensor]


class Optimizer(torch.optim.Optimizer, Generic[S]):
    """A subclass names its `buffers`, or writes `new_state`, and writes `update`."""

    # Each has its parameter's shape, and starts at 0.
    buffers: tuple[str, ...] = ()

    def __init__(self, model: torch.nn.Module, settings: S) -> None:
        super().__init__(model.parameters(), {"lr": settings.learning_rate, "step": 0})
        self.settings = settings
        for name, param in model.named_parameters():
            self.state[param] = self.new_state(name, param.detach())

    def new_state(self, name: str, param: torch.Tensor) -> dict[str, Any]:
        return {buffer: torch.zeros_like(param) for buffer in self.buffers}

    def update(self, params: Tensors, grads: Tensors, rate: float, t: int) -> None:
        """Update `t`, counted from 1, of the parameters that have a gradient."""
        raise NotImplementedError

    def gather(self, buffer: str, params: Tensors) -> Tensors:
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
    """Updates Adam's averages. Returns `roots` and `scale`, Adam's direction being scale·m/roots.

    Both bias corrections are in the scale, which saves two passes over the weights.
    """
    correction1, correction2 = settings.corrections(t)
    torch._foreach_lerp_(m, grads, settings.one_minus_beta1)
    torch._foreach_mul_(v, settings.beta2)
    torch._foreach_addcmul_(v, grads, grads, 1 - settings.beta2)
    roots = torch._foreach_sqrt(v)
    torch._foreach_add_(roots, settings.epsilon * math.sqrt(correction2))
    return roots, math.sqrt(correction2) / correction1
