"""The gradient step in PyTorch, and a submission's functions for any `torch.optim.Optimizer`."""

import contextlib
import functools
import inspect
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import observer as observers

from . import functions
from .schedules import Schedule
from .settings import ScheduledSettings, Settings

S = TypeVar("S", bound=ScheduledSettings)


def define(
    namespace: dict[str, Any],
    self_tuning: S,
    make_optimizer: Callable[[torch.nn.Module, S], torch.optim.Optimizer],
) -> types.SimpleNamespace:
    """Defines a submission from `make_optimizer(model, settings)`. See `functions.define`."""

    def make_state(workload: spec.Workload, model: torch.nn.Module, _: Any, settings: S) -> Trainer:
        optimizer = make_optimizer(model, settings)
        return Trainer(settings, optimizer, settings.schedule(workload.step_hint))

    return functions.define(
        namespace, "pytorch", self_tuning, make_state, update_params, prepare_for_eval
    )


class Trainer:
    """The optimizer state that `update_params` expects.

    Each parameter group's initial learning rate is the peak of its schedule.
    """

    # `define_submission` sets these. A checkpoint from before they existed leaves them as here.
    lowest_fraction = 0.0
    create_graph = False
    gradient_before_closure = False
    batch_norm_at_average = False

    def __init__(self, settings: Settings, optimizer: Any, schedule: Schedule) -> None:
        self.settings = settings
        self.optimizer = optimizer
        self.schedule = schedule
        self.peak_rates = [group.get("lr") for group in optimizer.param_groups]
        self.needs_closure = needs_closure(optimizer)
        self.mode: str | None = None

    def switch_to(self, mode: str) -> None:
        """Calls the optimizer's `train()` or `eval()`, if it has them, to swap averaged weights."""
        if mode != self.mode and hasattr(self.optimizer, mode):
            getattr(self.optimizer, mode)()
        self.mode = mode


def needs_closure(optimizer: Any) -> bool:
    """Many optimizers accept an optional closure and never call it, so those do not count."""
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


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
    """Takes one training step."""
    trainer, model = optimizer_state, current_param_container
    if trainer.batch_norm_at_average and global_step % functions.BATCH_NORM_PERIOD_STEPS == 0:
        # Before the first step the average is the weights themselves.
        trainer.switch_to("eval" if global_step else "train")
        with torch.no_grad():
            _, model_state = forward(workload, trainer.settings, model, model_state, batch, rng)
    trainer.switch_to("train")
    observer = observers.current()
    observer.start_step(model)
    multiplier = max(trainer.schedule(global_step), trainer.lowest_fraction)
    for group, peak in zip(trainer.optimizer.param_groups, trainer.peak_rates, strict=True):
        if peak is not None:
            group["lr"] = peak * multiplier
    gradient = functools.partial(
        backward,
        *(workload, trainer.settings, model, model_state, batch, global_step, rng),
        create_graph=trainer.create_graph,
        update_batch_norm=not trainer.batch_norm_at_average,
    )
    if trainer.needs_closure or trainer.gradient_before_closure:
        closure = _Closure(next(model.parameters()).device, gradient)
        if trainer.gradient_before_closure:
            closure()
        observer.enter_optimizer(trainer.optimizer)
        trainer.optimizer.step(closure)
        model_state = closure.model_state if closure.calls else model_state
    else:
        _, model_state = gradient()
        observer.enter_optimizer(trainer.optimizer)
        trainer.optimizer.step()
    observer.leave_optimizer()
    if trainer.create_graph:
        # Each gradient and its parameter refer to each other through the graph.
        model.zero_grad()
    return trainer, model, model_state


def prepare_for_eval(
    workload: spec.Workload,
    current_param_container: torch.nn.Module,
    current_params_types: spec.ParameterTypeTree,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    loss_type: spec.LossType,
    optimizer_state: Trainer,
    eval_results: list[tuple[int, dict[str, Any]]],
    global_step: int,
    rng: spec.RandomState,
) -> spec.UpdateReturn:
    """Lets an optimizer that averages weights put its average into the model."""
    optimizer_state.switch_to("eval")
    return optimizer_state, current_param_container, model_state


class _Closure:
    """Recomputes one batch's loss and gradients on each call, with the same dropout masks.

    Only the first call logs and updates the batch-norm statistics.
    """

    def __init__(self, device: torch.device, gradient: Callable[..., Any]) -> None:
        self._generator: Any = torch if device.type == "cpu" else torch.get_device_module(device)
        self._generator_state = self._generator.get_rng_state()
        self._gradient = gradient
        self.calls = 0

    @torch.enable_grad()
    def __call__(self) -> Any:
        self.calls += 1
        with observers.current().outside_optimizer():
            if self.calls == 1:
                loss, self.model_state = self._gradient()
                return loss
            self._generator.set_rng_state(self._generator_state)
            return self._gradient(update_batch_norm=False, logs=False)[0]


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
    """Runs the model in training mode, and returns the logits and the new model state.

    Batch norm uses the batch's statistics, even if it does not update its running averages.
    """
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
    logs: bool = True,
    create_graph: bool = False,
) -> tuple[torch.Tensor, spec.ModelAuxiliaryState]:
    """Returns the mean loss over all ranks and the new model state.

    Leaves the gradient of that loss, after any clipping, in each parameter's `.grad`.
    """
    params = list(model.parameters())
    for param in params:
        param.grad = None

    def loss_of(part: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the summed loss, and a detached pair of it and the number of examples."""
        nonlocal model_state
        logits, model_state = forward(
            workload, settings, model, model_state, part, rng, update_batch_norm=update_batch_norm
        )
        losses = workload.loss_fn(
            label_batch=part["targets"],
            logits_batch=logits,
            mask_batch=part.get("weights"),
            label_smoothing=settings.label_smoothing,
        )
        summed = losses["summed"]
        return summed, torch.stack([summed.detach(), losses["n_valid_examples"].to(summed)])

    accumulates = getattr(workload, "accumulates", False)
    with (
        _last_micro_batch(workload, model, batch, loss_of, create_graph)
        if accumulates
        else contextlib.nullcontext(loss_of(batch))
    ) as (summed, totals):
        ranks = world_size()
        if ranks > 1:
            dist.all_reduce(totals)
        # A batch without one valid label has a gradient of 0, not 0 / 0.
        count = torch.where(totals[1] > 0, totals[1], 1)
        # DistributedDataParallel averages the ranks' gradients, and we need their sum.
        scale = ranks / count
        for param in params if accumulates else ():
            if param.grad is not None:
                param.grad = param.grad * scale if create_graph else param.grad.mul_(scale)
        _differentiate(summed, scale, create_graph)
    loss = totals[0] / count

    is_logged = logs and (global_step <= 100 or global_step % 500 == 0)
    logger = workload.metrics_logger if is_logged else None
    if logger is not None or settings.grad_clip is not None:
        norm = torch.nn.utils.get_total_norm([p.grad for p in params if p.grad is not None])
        if settings.grad_clip is not None:
            torch.nn.utils.clip_grads_with_norm_(params, settings.grad_clip, norm)
        if logger is not None:
            metrics = {"loss": loss.item(), "grad_norm": norm.item()}
            logger.append_scalar_metrics(metrics, global_step)
    return loss, model_state


@contextlib.contextmanager
def _last_micro_batch(
    workload: Any,
    model: torch.nn.Module,
    batch: dict[str, Any],
    loss_of: Callable[[dict[str, Any]], tuple[torch.Tensor, torch.Tensor]],
    create_graph: bool,
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Sums the gradients of all micro-batches but the last, whose backward pass is the block's.

    Yields the last one's summed loss, and the totals of all.
    """
    observer, totals = observers.current(), []
    with contextlib.closing(workload.micro_batches_of(model, batch)) as parts:
        with observer.partial_passes():
            for part in parts:
                summed, own = loss_of(part)
                totals.append(own)
                if len(totals) == workload.backend.micro_batches:
                    break
                _differentiate(summed, None, create_graph)
        total = torch.stack(totals).sum(dim=0)
        observer.note_loss(*total.clone())
        yield summed, total


def _differentiate(summed: torch.Tensor, scale: torch.Tensor | None, create_graph: bool) -> None:
    if not create_graph:
        summed.backward(scale)
        return
    with warnings.catch_warnings():
        # It is about the reference cycle, which `update_params` breaks.
        warnings.filterwarnings("ignore", "Using backward.. with create_graph")
        summed.backward(scale, create_graph=True)
