"""Distributed Shampoo in PyTorch."""

import torch

from algorithmic_efficiency import spec
from algorithmic_efficiency.submissions._shared.batches import data_selection
from algorithmic_efficiency.submissions._shared.evaluation import prepare_for_eval
from algorithmic_efficiency.submissions._shared.pytorch_training import Trainer, update_params

from .pytorch_optimizer import Shampoo
from .settings import get_batch_size, settings_at

__all__ = [
    "data_selection",
    "get_batch_size",
    "init_optimizer_state",
    "prepare_for_eval",
    "update_params",
]


def init_optimizer_state(
    workload: spec.Workload,
    model_params: torch.nn.Module,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    rng: spec.RandomState,
) -> Trainer:
    settings = settings_at(hyperparameters)
    optimizer = Shampoo(model_params.parameters(), settings)
    return Trainer(settings, optimizer, settings.schedule(workload.step_hint))
