"""Muon in PyTorch. `torch.optim.Muon` takes only matrices, and rounds them to bfloat16."""

from typing import Any

import torch

from algorithmic_efficiency import spec
from algorithmic_efficiency.submissions._shared import functions, pytorch_training
from algorithmic_efficiency.submissions._shared.pytorch_optimizer import Optimizer, Tensors
from algorithmic_efficiency.submissions._shared.pytorch_training import Trainer
from algorithmic_efficiency.submissions.nadamw.pytorch_submission import nadamw

from . import rule
from .settings import SELF_TUNING, MuonSettings
from .settings import get_starting_point as get_starting_point
from .settings import get_values_to_tune as get_values_to_tune


class Muon(Optimizer[MuonSettings]):
    def new_state(self, name: str, param: torch.Tensor) -> dict[str, Any]:
        buffers = ("m",) if rule.applies_to(name, param.shape) else ("m", "v")
        return {buffer: torch.zeros_like(param) for buffer in buffers}

    def update(self, params: Tensors, grads: Tensors, rate: float, t: int) -> None:
        others, other_grads = [], []
        for param, grad in zip(params, grads, strict=True):
            state = self.state[param]
            if "v" in state:
                others.append(param)
                other_grads.append(grad)
            else:
                updated, state["m"] = rule.step(
                    self.settings, param, grad, state["m"], rate, outputs_first=True
                )
                param.copy_(updated)
        if others:
            m, v = self.gather("m", others), self.gather("v", others)
            nadamw(self.settings, others, other_grads, m, v, rate, t)


def _make_state(
    workload: spec.Workload, model: torch.nn.Module, _: Any, settings: MuonSettings
) -> Trainer:
    optimizer = Muon(model, settings)
    if not settings.muon_on_output_layer:
        # By position, because a wrapper such as DistributedDataParallel changes the names.
        for name, param in zip(workload.model_params_types, model.parameters(), strict=True):
            if workload.is_output_params(name):
                optimizer.state[param]["v"] = torch.zeros_like(param)
    return Trainer(settings, optimizer, settings.schedule(workload.step_hint))


functions.define(
    globals(),
    "pytorch",
    SELF_TUNING,
    _make_state,
    pytorch_training.update_params,
    pytorch_training.prepare_for_eval,
)
