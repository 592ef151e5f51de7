"""Muon in JAX."""

import jax
import jax.numpy as jnp

from algorithmic_efficiency.submissions._shared.jax_tensors import Arrangement, tensor_by_tensor
from algorithmic_efficiency.submissions._shared.jax_training import Optimizer, Tree, define
from algorithmic_efficiency.submissions._shared.schedules import Schedule
from algorithmic_efficiency.submissions.nadamw.jax_submission import nadamw

from . import rule
from .settings import SELF_TUNING, MuonSettings


def muon(settings: MuonSettings, schedule: Schedule) -> Optimizer:
    fallback = nadamw(settings, schedule)

    def new_state(arranged: Arrangement) -> Tree:
        zeros = jnp.zeros(arranged.shape)
        return zeros if rule.applies_to(arranged.name, arranged.shape) else fallback.init(zeros)

    def update_tensor(
        arranged: Arrangement, param: jax.Array, grad: jax.Array, state: Tree, scalars: Tree
    ) -> tuple[jax.Array, Tree]:
        if not rule.applies_to(arranged.name, arranged.shape):
            return fallback.update(param, grad, state, scalars)
        rate, *_ = scalars
        return rule.step(settings, param, grad, state, rate, outputs_first=arranged.is_transposed)

    return tensor_by_tensor(new_state, update_tensor, fallback.scalars)


define(globals(), SELF_TUNING, muon)
