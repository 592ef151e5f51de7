"""AdamW in PyTorch."""

import torch

from algorithmic_efficiency.submissions._shared.pytorch_training import define
from algorithmic_efficiency.submissions._shared.settings import AdamSettings

from .settings import SELF_TUNING


class AdamW(torch.optim.AdamW):
    def __init__(self, model: torch.nn.Module, settings: AdamSettings) -> None:
        super().__init__(
            model.parameters(),
            lr=settings.learning_rate,
            betas=(settings.beta1, settings.beta2),
            eps=settings.epsilon,
            weight_decay=settings.weight_decay,
            foreach=True,
        )


define(globals(), SELF_TUNING, AdamW)
