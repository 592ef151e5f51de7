"""The MLP in PyTorch."""

import collections

import torch
from torch import nn

from algorithmic_efficiency.backends.pytorch import layers
from algorithmic_efficiency.backends.pytorch.workload import PyTorchClassifier
from algorithmic_efficiency.data.pipeline import Batch

from . import CLASSES, SIDE


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.net = nn.Sequential(
            collections.OrderedDict(
                layer1=layers.dense(SIDE * SIDE, width),
                sigmoid=nn.Sigmoid(),
                layer2=layers.dense(width, CLASSES),
            )
        )

    def forward(self, images: torch.Tensor, dropout_rate: float = 0.0) -> torch.Tensor:
        return self.net(images.flatten(1))


class Workload(PyTorchClassifier):
    output_layer = "net.layer2"

    def build_model(self) -> nn.Module:
        return Mlp(self.model_config.width)

    def place(self, batch: Batch) -> Batch:
        return super().place({**batch, "inputs": batch["inputs"].reshape(-1, 1, SIDE, SIDE)})
