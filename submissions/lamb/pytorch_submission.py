"""LAMB in PyTorch."""

import torch

from algorithmic_efficiency.submissions._shared.pytorch_optimizer import (
    Optimizer,
    Tensors,
    update_moments,
)
from algorithmic_efficiency.submissions._shared.pytorch_training import define
from algorithmic_efficiency.submissions._shared.settings import AdamSettings

from .settings import SELF_TUNING


class Lamb(Optimizer[AdamSettings]):
    buffers = ("m", "v")

    def update(self, params: Tensors, grads: Tensors, rate: float, t: int) -> None:
        m = self.gather("m", params)
        denominators, scale = update_moments(self.settings, grads, m, self.gather("v", params), t)
        directions = torch._foreach_mul(params, self.settings.weight_decay)
        torch._foreach_addcdiv_(directions, m, denominators, scale)
        weight_norms = torch.stack(torch._foreach_norm(params))
        update_norms = torch.stack(torch._foreach_norm(directions))
        trust_ratios = torch.where(
            (weight_norms == 0) | (update_norms == 0), 1, weight_norms / update_norms
        )
        torch._foreach_mul_(directions, trust_ratios.unbind())
        torch._foreach_add_(params, directions, alpha=-rate)


define(globals(), SELF_TUNING, Lamb)
