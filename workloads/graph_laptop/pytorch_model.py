"""graph_laptop in PyTorch."""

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
        """Returns the cross-entropy. `n_valid_examples` counts labels."""
        labels = (1 - label_smoothing) * label_batch + label_smoothing / 2
        losses = torch.nn.functional.binary_cross_entropy_with_logits(
            logits_batch, labels, reduction="none"
        )
        return masked_loss(losses, torch.ones_like(losses) if mask_batch is None else mask_batch)
