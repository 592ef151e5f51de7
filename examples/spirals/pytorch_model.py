"""The model in PyTorch."""

import torch
from torch import nn

from algorithmic_efficiency.backends.pytorch.workload import PyTorchClassifier

from . import CLASSES


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(2, width), nn.Linear(width, width)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, points: torch.Tensor, dropout_rate: float) -> torch.Tensor:
        return self.head(self.second(self.first(points).relu()).relu())


class Workload(PyTorchClassifier):
    output_layer = "head"

    def build_model(self) -> nn.Module:
        return Mlp(self.model_config.width)
