"""SAM in PyTorch. Both gradients are reduced over the ranks, so all use one perturbation."""

from collections.abc import Callable
from typing import Any

import torch

from algorithmic_efficiency.submissions._shared.pytorch_training import define
from algorithmic_efficiency.submissions.adamw.pytorch_submission import AdamW

from .settings import SELF_TUNING, SAMSettings


class SAM(AdamW):
    def __init__(self, model: torch.nn.Module, settings: SAMSettings) -> None:
        super().__init__(model, settings)
        self.rho = settings.rho

    @torch.no_grad()
    def step(self, closure: Callable[[], Any]) -> None:  # type: ignore[override]
        closure()
        params = [param for param in self.param_groups[0]["params"] if param.grad is not None]
        grads = [param.grad for param in params]
        # Subtracting the perturbation afterwards would leave rounding errors in the weights.
        originals = [param.clone() for param in params]
        norm = torch.nn.utils.get_total_norm(grads)
        torch._foreach_mul_(grads, torch.where(norm > 0, self.rho / norm, 0))
        torch._foreach_add_(params, grads)
        closure()
        torch._foreach_copy_(params, originals)
        super().step()


define(globals(), SELF_TUNING, SAM)
