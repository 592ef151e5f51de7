"""The gradient step in PyTorch, and an `update_params` for any `torch.optim.Optimizer`."""

from typing import Any

import torch
import torch.distributed as dist

from algorithmic_efficiency import spec

from .schedules import Schedule
from .settings import Settings


class Trainer:
    """The optimizer state that `update_params` expects. Each group's rate is taken as its peak."""

    def __init__(
        self, settings: Settings, optimizer: torch.optim.Optimizer, schedule: Schedule
    ) -> None:
        self.settings = settings
        self.optimizer = optimizer
        self.schedule = schedule
        self.peak_rates = [group["lr"] for group in optimizer.param_groups]


def update_params(
    workload: spec.Workload,
    current_param_container: torch.nn.Module,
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
    trainer, model = optimizer_state, current_param_container
    model_state = backward(workload, trainer.settings, model, model_state, batch, global_step, rng)
    share = trainer.schedule(global_step)
    for group, peak in zip(trainer.optimizer.param_groups, trainer.peak_rates, strict=True):
        group["lr"] = peak * share
    trainer.optimizer.step()
    return trainer, model, model_state


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def forward(
    workload: spec.Workload,
    settings: Settings,
    model: torch.nn.Module,
    model_state: spec.ModelAuxiliaryState,
    batch: dict[str, Any],
    rng: spec.RandomState,
    *,
    update_batch_norm: bool = True,
) -> tuple[spec.Tensor, spec.ModelAuxiliaryState]:
    """A training pass. Batch norm uses the batch's statistics whether or not it records them."""
    return workload.model_fn(
        params=model,
        augmented_and_preprocessed_input_batch=batch,
        model_state=model_state,
        mode=spec.ForwardPassMode.TRAIN,
        rng=rng,
        update_batch_norm=update_batch_norm,
        dropout_rate=settings.dropout_rate,
    )


def backward(
    workload: spec.Workload,
    settings: Settings,
    model: torch.nn.Module,
    model_state: spec.ModelAuxiliaryState,
    batch: dict[str, Any],
    global_step: int,
    rng: spec.RandomState,
    *,
    update_batch_norm: bool = True,
) -> spec.ModelAuxiliaryState:
    """Leaves in each `.grad` the clipped gradient of the mean loss over all ranks, and logs."""
    params = list(model.parameters())
    for param in params:
        param.grad = None
    logits, model_state = forward(
        workload, settings, model, model_state, batch, rng, update_batch_norm=update_batch_norm
    )
    losses = workload.loss_fn(
        label_batch=batch["targets"],
        logits_batch=logits,
        mask_batch=batch.get("weights"),
        label_smoothing=settings.label_smoothing,
    )
    summed = losses["summed"]
    totals = torch.stack([summed.detach(), losses["n_valid_examples"].to(summed)])
    ranks = world_size()
    if ranks > 1:
        dist.all_reduce(totals)
    # A batch without one valid label has a gradient of 0, not 0 / 0.
    count = torch.where(totals[1] > 0, totals[1], 1)
    # DistributedDataParallel averages the ranks' gradients, and we need their sum.
    summed.backward(ranks / count)

    logger = workload.metrics_logger if global_step <= 100 or global_step % 500 == 0 else None
    if logger is not None or settings.grad_clip is not None:
        norm = torch.nn.utils.get_total_norm([p.grad for p in params if p.grad is not None])
        if settings.grad_clip is not None:
            torch.nn.utils.clip_grads_with_norm_(params, settings.grad_clip, norm)
        if logger is not None:
            metrics = {"loss": (totals[0] / count).item(), "grad_norm": norm.item()}
            logger.append_scalar_metrics(metrics, global_step)
    return model_state
