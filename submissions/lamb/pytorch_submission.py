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
        roots, scale = update_moments(self.settings, grads, m, self.gather("v", params), t)
        directions = torch._foreach_mul(params, self.settings.weight_decay)
        torch._foreach_addcdiv_(directions, m, roots, scale)
        sizes = torch.stack(torch._foreach_norm(params))
        lengths = torch.stack(torch._foreach_norm(directions))
        ratios = torch.where((sizes == 0) | (lengths == 0), 1, sizes / lengths)
        torch._foreach_mul_(directions, ratios.unbind())
        torch._foreach_add_(params, directions, alpha=-rate)


define(globals(), SELF_TUNING, Lamb)
