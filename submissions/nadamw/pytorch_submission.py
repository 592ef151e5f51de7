"""NAdamW in PyTorch. `torch.optim.NAdam` is a different algorithm: it has a momentum schedule."""

import torch

from algorithmic_efficiency.submissions._shared.pytorch_optimizer import (
    Optimizer,
    Tensors,
    update_moments,
)
from algorithmic_efficiency.submissions._shared.pytorch_training import define
from algorithmic_efficiency.submissions._shared.settings import AdamSettings

from .settings import SELF_TUNING


class NAdamW(Optimizer[AdamSettings]):
    buffers = ("m", "v")

    def update(self, params: Tensors, grads: Tensors, rate: float, t: int) -> None:
        m, v = self.gather("m", params), self.gather("v", params)
        nadamw(self.settings, params, grads, m, v, rate, t)


def nadamw(
    settings: AdamSettings,
    params: Tensors,
    grads: Tensors,
    m: Tensors,
    v: Tensors,
    rate: float,
    t: int,
) -> None:
    """Applies update `t` (counted from 1) to `params`, `m` and `v`, in place."""
    denominators, scale = update_moments(settings, grads, m, v, t)
    lookahead = torch._foreach_lerp(m, grads, settings.one_minus_beta1)
    torch._foreach_mul_(params, 1 - rate * settings.weight_decay)
    torch._foreach_addcdiv_(params, lookahead, denominators, -rate * scale)


define(globals(), SELF_TUNING, NAdamW)
