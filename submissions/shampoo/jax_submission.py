"""Shampoo in JAX. Every device does all of the optimizer's work."""

from typing import Any

from absl import logging

from algorithmic_efficiency import spec
from algorithmic_efficiency.submissions._shared.batches import data_selection
from algorithmic_efficiency.submissions._shared.evaluation import prepare_for_eval
from algorithmic_efficiency.submissions._shared.jax_training import Trainer, Tree, is_logged

from .jax_optimizer import shampoo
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
    model_params: Tree,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    rng: spec.RandomState,
) -> Trainer:
    settings = settings_at(hyperparameters)
    optimizer = shampoo(settings, settings.schedule(workload.step_hint))
    return Trainer(workload, model_params, settings, optimizer)


def update_params(
    workload: spec.Workload,
    current_param_container: Tree,
    current_params_types: spec.ParameterTypeTree,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    batch: dict[str, Any],
    loss_type: spec.LossType,
    optimizer_state: Trainer,
    eval_results: list[tuple[int, dict[str, Any]]],
    global_step: int,
    rng: spec.RandomState,
) -> spec.UpdateReturn:
    trainer, params = optimizer_state, current_param_container
    scalars = trainer.scalars(global_step)
    params, model_state = trainer.step(
        workload, params, model_state, batch, global_step, rng, scalars
    )
    # A compiled step cannot warn, so it counts.
    if is_logged(global_step) and (kept := int(trainer.state["roots_kept"])):
        logging.warning("Shampoo could not decompose %d factors, and kept their last roots.", kept)
        trainer.state["roots_kept"] *= 0
    return trainer, params, model_state
