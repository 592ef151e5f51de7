"""AdEMAMix in PyTorch."""

import torch

from algorithmic_efficiency.submissions._shared.pytorch_optimizer import (
    Optimizer,
    Tensors,
    update_moments,
)
from algorithmic_efficiency.submissions._shared.pytorch_training import define

from .settings import SELF_TUNING, AdEMAMixSettings
from .settings import get_starting_point as get_starting_point


class AdEMAMix(Optimizer[AdEMAMixSettings]):
    buffers = ("m", "v", "slow")

    def update(self, params: Tensors, grads: Tensors, rate: float, t: int) -> None:
        settings = self.settings
        m, v, slow = (self.gather(buffer, params) for buffer in self.buffers)
        denominators, scale = update_moments(settings, grads, m, v, t)
        torch._foreach_lerp_(slow, grads, 1 - settings.beta3_at(t))
        # The slow average has no bias correction, so this cancels the one in `scale`.
        weight = settings.alpha_at(t) * settings.corrections(t)[0]
        mixed = torch._foreach_add(m, slow, alpha=weight)
        torch._foreach_mul_(params, 1 - rate * settings.weight_decay)
        torch._foreach_addcdiv_(params, mixed, denominators, -rate * scale)


define(globals(), SELF_TUNING, AdEMAMix)
