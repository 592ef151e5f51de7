"""Schedule-Free AdamW in PyTorch. The model holds x, and moves to y in place for the gradient."""

from typing import Any

import torch

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import observer as observers
from algorithmic_efficiency.submissions._shared.functions import define
from algorithmic_efficiency.submissions._shared.pytorch_training import backward, forward

from .progress import BATCH_NORM_PERIOD_STEPS, Progress
from .settings import SELF_TUNING, ScheduleFreeSettings


class ScheduleFree:
    """The optimizer state. Each list has one tensor for each model parameter, in order."""

    def __init__(self, model: torch.nn.Module, settings: ScheduleFreeSettings) -> None:
        params = [param.detach() for param in model.parameters()]
        self.settings = settings
        self.progress = Progress()
        self.z = [param.clone() for param in params]
        dtype = torch.bfloat16 if settings.version == "v1" else None
        self.v = [torch.zeros_like(param, dtype=dtype) for param in params]
        self.initial = [param.to("cpu", copy=True) for param in params if settings.restarts]
        self.batch_norm_at_x = settings.version == "v2" and any(
            getattr(module, "running_mean", None) is not None for module in model.modules()
        )

    @torch.no_grad()
    def reset(self, params: list[torch.Tensor]) -> None:
        for param, z, v, initial in zip(params, self.z, self.v, self.initial, strict=True):
            param.copy_(z.copy_(initial))
            v.zero_()

    @torch.no_grad()
    def move_to_y(self, params: list[torch.Tensor]) -> None:
        torch._foreach_lerp_(params, self.z, self.settings.one_minus_beta1)

    @torch.no_grad()
    def step(self, params: list[torch.Tensor], step_size: float, z_weight: float) -> None:
        """Moves `params` from y to the new x, and overwrites their gradients."""
        settings = self.settings
        with_grad = [index for index, param in enumerate(params) if param.grad is not None]
        weights, z, v = ([tensors[i] for i in with_grad] for tensors in (params, self.z, self.v))
        directions: list[Any] = [param.grad for param in weights]

        # With v in bfloat16 each of these operations rounds its result, which is part of v1.
        if settings.version == "v1":
            # On a CPU, _foreach_mul_ would first round beta2 itself to bfloat16.
            for tensor in v:
                tensor.mul_(settings.beta2)
        else:
            torch._foreach_mul_(v, settings.beta2)
        torch._foreach_addcmul_(v, directions, directions, 1 - settings.beta2)
        denominators = torch._foreach_sqrt(v)
        torch._foreach_add_(denominators, settings.epsilon)
        torch._foreach_div_(directions, denominators)

        # v2 decays y, and v1 decays x.
        if settings.version == "v2":
            torch._foreach_add_(directions, weights, alpha=settings.weight_decay)
        torch._foreach_lerp_(params, self.z, 1 - 1 / (1 - settings.one_minus_beta1))
        if settings.version == "v1":
            torch._foreach_add_(directions, weights, alpha=settings.weight_decay)
        torch._foreach_add_(z, directions, alpha=-step_size)
        torch._foreach_lerp_(weights, z, z_weight)


def make_state(
    workload: spec.Workload, model: torch.nn.Module, _: Any, settings: ScheduleFreeSettings
) -> ScheduleFree:
    return ScheduleFree(model, settings)


def update_params(
    workload: spec.Workload,
    current_param_container: torch.nn.Module,
    current_params_types: spec.ParameterTypeTree,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    batch: dict[str, Any],
    loss_type: spec.LossType,
    optimizer_state: ScheduleFree,
    eval_results: list[tuple[int, dict[str, Any]]],
    global_step: int,
    rng: spec.RandomState,
) -> spec.UpdateReturn:
    """Takes one training step."""
    optimizer, model = optimizer_state, current_param_container
    settings, progress = optimizer.settings, optimizer.progress
    params: list[torch.Tensor] = list(model.parameters())
    if settings.restarts and progress.restart_if_stalled(workload, eval_results, global_step):
        optimizer.reset(params)
    if optimizer.batch_norm_at_x and global_step % BATCH_NORM_PERIOD_STEPS == 0:
        with torch.no_grad():
            _, model_state = forward(workload, settings, model, model_state, batch, rng)
    observer = observers.current()
    observer.start_step(model)
    observer.enter_optimizer()
    optimizer.move_to_y(params)
    observer.leave_optimizer()
    _, model_state = backward(
        workload,
        settings,
        model,
        model_state,
        batch,
        global_step,
        rng,
        update_batch_norm=not optimizer.batch_norm_at_x,
    )
    observer.enter_optimizer()
    optimizer.step(params, *progress.advance(settings, workload.step_hint))
    observer.leave_optimizer()
    observer.note_learning_rate(lambda: progress.learning_rate(settings, workload.step_hint))
    return optimizer, model, model_state


define(globals(), "pytorch", SELF_TUNING, make_state, update_params)
