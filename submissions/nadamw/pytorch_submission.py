"""NAdamW in PyTorch. `torch.optim.NAdam` is another algorithm: it has a momentum schedule."""

import math
from collections.abc import Iterable

import torch

from algorithmic_efficiency import spec
from algorithmic_efficiency.submissions._shared.batches import data_selection, get_batch_size
from algorithmic_efficiency.submissions._shared.evaluation import prepare_for_eval
from algorithmic_efficiency.submissions._shared.pytorch_training import Trainer, update_params
from algorithmic_efficiency.submissions._shared.schedules import warmup_cosine

from .settings import SELF_TUNING, NAdamWSettings

__all__ = [
    "data_selection",
    "get_batch_size",
    "init_optimizer_state",
    "prepare_for_eval",
    "update_params",
]


class NAdamW(torch.optim.Optimizer):
    def __init__(self, params: Iterable[torch.Tensor], settings: NAdamWSettings) -> None:
        super().__init__(params, {"lr": settings.learning_rate, "step": 0})
        self.settings = settings
        for param in self.param_groups[0]["params"]:
            self.state[param] = {"m": torch.zeros_like(param), "v": torch.zeros_like(param)}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        settings = self.settings
        params = [param for param in group["params"] if param.grad is not None]
        grads = [param.grad for param in params]
        m = [self.state[param]["m"] for param in params]
        v = [self.state[param]["v"] for param in params]
        group["step"] += 1
        correction1 = 1 - (1 - settings.one_minus_beta1) ** group["step"]
        root_correction2 = math.sqrt(1 - settings.beta2 ** group["step"])

        torch._foreach_lerp_(m, grads, settings.one_minus_beta1)
        torch._foreach_mul_(v, settings.beta2)
        torch._foreach_addcmul_(v, grads, grads, 1 - settings.beta2)
        ahead = torch._foreach_lerp(m, grads, settings.one_minus_beta1)
        # Both corrections are folded into scalars, which saves two passes over the weights.
        roots = torch._foreach_sqrt(v)
        torch._foreach_add_(roots, settings.epsilon * root_correction2)
        torch._foreach_mul_(params, 1 - group["lr"] * settings.weight_decay)
        torch._foreach_addcdiv_(params, ahead, roots, -group["lr"] * root_correction2 / correction1)


def init_optimizer_state(
    workload: spec.Workload,
    model_params: torch.nn.Module,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    rng: spec.RandomState,
) -> Trainer:
    settings = SELF_TUNING.at(hyperparameters)
    schedule = warmup_cosine(workload.step_hint, settings.warmup_factor)
    return Trainer(settings, NAdamW(model_params.parameters(), settings), schedule)
