"""The MLP and its loss in PyTorch."""

import collections

import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency.backends.pytorch import layers
from algorithmic_efficiency.backends.pytorch.workload import PyTorchWorkload, masked_loss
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


class Workload(PyTorchWorkload):
    output_layer = "net.layer2"

    def build_model(self) -> nn.Module:
        return Mlp(self.model_config.width)

    def place(self, batch: Batch) -> Batch:
        return super().place({**batch, "inputs": batch["inputs"].reshape(-1, 1, SIDE, SIDE)})

    def loss_fn(
        self,
        label_batch: torch.Tensor,
        logits_batch: torch.Tensor,
        mask_batch: torch.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, torch.Tensor]:
        losses = functional.cross_entropy(
            logits_batch, label_batch, reduction="none", label_smoothing=label_smoothing
        )
        return masked_loss(losses, mask_batch)
