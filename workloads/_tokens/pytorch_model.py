"""The softmax cross-entropy of each token, in PyTorch."""

import torch
from torch.nn import functional

from algorithmic_efficiency.backends.pytorch.workload import (
    PyTorchWorkload,
    compiled_with_model,
    masked_loss,
)


class TokenWorkload(PyTorchWorkload):
    has_large_logits = True

    @compiled_with_model
    def loss_fn(
        self,
        label_batch: torch.Tensor,
        logits_batch: torch.Tensor,
        mask_batch: torch.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, torch.Tensor]:
        """Returns the cross-entropy. `n_valid_examples` counts tokens."""
        losses = functional.cross_entropy(
            logits_batch.flatten(end_dim=-2).float(),
            label_batch.flatten(),
            reduction="none",
            label_smoothing=label_smoothing,
        ).view(label_batch.shape)
        return masked_loss(losses, torch.ones_like(losses) if mask_batch is None else mask_batch)
