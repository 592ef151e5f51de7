"""Heavy ball momentum in PyTorch."""

import torch

from algorithmic_efficiency.submissions._shared.pytorch_training import define
from algorithmic_efficiency.submissions._shared.settings import SGDSettings

from .settings import SELF_TUNING


def heavy_ball(model: torch.nn.Module, settings: SGDSettings) -> torch.optim.Optimizer:
    return torch.optim.SGD(
        model.parameters(),
        lr=settings.learning_rate,
        momentum=settings.beta1,
        weight_decay=settings.weight_decay,
        foreach=True,
    )


define(globals(), SELF_TUNING, heavy_ball)
