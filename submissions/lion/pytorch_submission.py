"""Lion in PyTorch."""

import torch

from algorithmic_efficiency.submissions._shared.pytorch_optimizer import Optimizer, Tensors
from algorithmic_efficiency.submissions._shared.pytorch_training import define

from .settings import SELF_TUNING, LionSettings


class Lion(Optimizer[LionSettings]):
    buffers = ("m",)

    def update(self, params: Tensors, grads: Tensors, rate: float, t: int) -> None:
        m = self.gather("m", params)
        signs = torch._foreach_lerp(m, grads, self.settings.one_minus_beta1)
        torch._foreach_sign_(signs)
        torch._foreach_mul_(params, 1 - rate * self.settings.weight_decay)
        torch._foreach_add_(params, signs, alpha=-rate)
        torch._foreach_lerp_(m, grads, 1 - self.settings.beta2)


define(globals(), SELF_TUNING, Lion)
