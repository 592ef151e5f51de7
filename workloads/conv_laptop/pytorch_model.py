"""conv_laptop in PyTorch."""

import torch

from algorithmic_efficiency.backends.pytorch.workload import masked_loss
from algorithmic_efficiency.workloads._laptop.layers import Network
from algorithmic_efficiency.workloads._laptop.pytorch_model import LaptopWorkload

from . import network


class Workload(LaptopWorkload):
    def network(self) -> Network:
        return network.build(self.model_config)

    def loss_fn(
        self,
        label_batch: torch.Tensor,
        logits_batch: torch.Tensor,
        mask_batch: torch.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, torch.Tensor]:
        """Returns the mean squared error of each crop. There are no labels to smooth."""
        return masked_loss((logits_batch - label_batch).square().mean(dim=(1, 2, 3)), mask_batch)
