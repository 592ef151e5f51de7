"""Nesterov momentum in PyTorch."""

import torch

from algorithmic_efficiency.submissions._shared.pytorch_training import define
from algorithmic_efficiency.submissions._shared.settings import SGDSettings

from .settings import SELF_TUNING


def nesterov(model: torch.nn.Module, settings: SGDSettings) -> torch.optim.Optimizer:
    return torch.optim.SGD(
        model.parameters(),
        lr=settings.learning_rate,
        momentum=settings.beta1,
        weight_decay=settings.weight_decay,
        # PyTorch refuses Nesterov without momentum, which is plain SGD.
        nesterov=settings.beta1 > 0,
        foreach=True,
    )


define(globals(), SELF_TUNING, nesterov)
