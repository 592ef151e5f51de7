"""Muon in JAX."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from algorithmic_efficiency import spec
from algorithmic_efficiency.submissions._shared import functions, jax_training
from algorithmic_efficiency.submissions._shared.jax_tensors import Arrangement, tensor_by_tensor
from algorithmic_efficiency.submissions._shared.jax_training import Optimizer, Tree
from algorithmic_efficiency.submissions._shared.schedules import Schedule
from algorithmic_efficiency.submissions.nadamw.jax_submission import nadamw

from . import rule
from .settings import SELF_TUNING, MuonSettings
from .settings import get_starting_point as get_starting_point
from .settings import get_values_to_tune as get_values_to_tune


def muon(
    settings: MuonSettings,
    schedule: Schedule,
    is_output: Callable[[str], bool] = lambda layer: False,
) -> Optimizer:
    fallback = nadamw(settings, schedule)

    def applies_to(arranged: Arrangement) -> bool:
        is_spared = not settings.muon_on_output_layer and is_output(arranged.name.split("/")[0])
        return rule.applies_to(arranged.name, arranged.shape) and not is_spared

    def new_state(arranged: Arrangement) -> Tree:
        zeros = jnp.zeros(arranged.shape)
        return zeros if applies_to(arranged) else fallback.init(zeros)

    def update_tensor(
        arranged: Arrangement, param: jax.Array, grad: jax.Array, state: Tree, scalars: Tree
    ) -> tuple[jax.Array, Tree]:
        if not applies_to(arranged):
            return fallback.update(param, grad, state, scalars)
        rate, *_ = scalars
        return rule.step(settings, param, grad, state, rate, outputs_first=arranged.is_transposed)

    return tensor_by_tensor(new_state, update_tensor, fallback.scalars)


def _make_state(workload: spec.Workload, params: Tree, _: Tree, settings: MuonSettings) -> Tree:
    make = functools.partial(muon, is_output=lambda layer: workload.is_output_params(layer))
    return jax_training.make_trainer(workload, params, settings, make)


functions.define(
    globals(),
    "jax",
    SELF_TUNING,
    _make_state,
    jax_training.update_params,
    jax_training.prepare_for_eval,
)
