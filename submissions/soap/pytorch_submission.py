"""SOAP in PyTorch. Every rank does all of the optimizer's work."""

import functools
from typing import Any

import torch

from algorithmic_efficiency.errors import DivergedError
from algorithmic_efficiency.submissions._shared.pytorch_optimizer import Optimizer, Tensors
from algorithmic_efficiency.submissions._shared.pytorch_training import define

from . import rule
from .settings import SELF_TUNING, SOAPSettings
from .settings import get_starting_point as get_starting_point


class SOAP(Optimizer[SOAPSettings]):
    def new_state(self, name: str, param: torch.Tensor) -> dict[str, Any]:
        eye = functools.partial(torch.eye, dtype=param.dtype, device=param.device)
        return rule.new_state(self.settings, param.shape, param.new_zeros, eye)

    def update(self, params: Tensors, grads: Tensors, rate: float, t: int) -> None:
        settings, global_step = self.settings, t - 1
        for param, grad in zip(params, grads, strict=True):
            state = self.state[param]
            if global_step > 0:
                corrections = settings.corrections(global_step)
                updated, state = rule.step(settings, param, grad, state, rate, corrections)
                param.copy_(updated)
            state["factors"] = rule.new_factors(settings, grad, state["factors"])
            for axis, factor in state["factors"].items():
                if global_step == 0:
                    state["bases"][axis] = _eigenvectors(factor)
                elif settings.refreshes_bases(global_step):
                    state["bases"][axis] = torch.linalg.qr(factor @ state["bases"][axis]).Q
            self.state[param] = state


def _eigenvectors(factor: torch.Tensor) -> torch.Tensor:
    """Returns the eigenvectors, ordered from the largest eigenvalue down.

    It uses float64: a single gradient's factor has low rank, and float32 may fail to converge.
    """
    if not factor.isfinite().all():
        raise DivergedError("SOAP's first gradient is not finite.")
    # MPS has no float64.
    matrix = (factor.cpu() if factor.is_mps else factor).double()
    return torch.linalg.eigh(matrix).eigenvectors.flip(1).to(factor.dtype).to(factor.device)


define(globals(), SELF_TUNING, SOAP)
