"""Adafactor in PyTorch."""

from typing import Any

import torch

from algorithmic_efficiency.submissions._shared.pytorch_optimizer import Optimizer, Tensors
from algorithmic_efficiency.submissions._shared.pytorch_training import define
from algorithmic_efficiency.submissions._shared.settings import MomentumSettings

from . import rule
from .settings import SELF_TUNING


class Adafactor(Optimizer[MomentumSettings]):
    def new_state(self, name: str, param: torch.Tensor) -> dict[str, Any]:
        return rule.new_state(param.shape, param.new_zeros)

    def update(self, params: Tensors, grads: Tensors, rate: float, t: int) -> None:
        weight = rule.newest_weight(t)
        for param, grad in zip(params, grads, strict=True):
            state = self.state[param]
            updated, self.state[param] = rule.step(self.settings, param, grad, state, rate, weight)
            param.copy_(updated)


define(globals(), SELF_TUNING, Adafactor)
