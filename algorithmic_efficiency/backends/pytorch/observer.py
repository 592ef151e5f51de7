"""Observes any PyTorch step, through the workload's `loss_fn`, autograd and `torch.optim`'s hooks.

The first and the last stay in place for the whole trial, and do nothing in compiled code. If they
came and went, a submission that compiles its step would have to compile it again.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from algorithmic_efficiency.backends.observer import Arrays, StepObserver, mean_loss, squared_norm
from algorithmic_efficiency.backends.pytorch import state
from algorithmic_efficiency.backends.pytorch.stopwatch import CudaStopwatch, Stopwatch


class PyTorchObserver(StepObserver):
    def __init__(self, workload: Any) -> None:
        super().__init__()
        self._workload, self._device_type = workload, workload.backend.device_type
        self._stopwatch = CudaStopwatch() if self._device_type == "cuda" else Stopwatch()
        # How many periods of the optimizer are open. One optimizer may call another.
        self._depth = 0
        # A rank of a pipeline has only its own stage's weights, gradients and work.
        self._has_stages = workload.device_mesh is not None
        self._can_time = self._device_type != "mps" and not self._has_stages
        if not self._has_stages:
            self._watch_losses(workload)

    def _watch_losses(self, workload: Any) -> None:
        plain = workload.loss_fn

        # It stays a method, since a checkpoint may have it as one in a submission's state.
        @functools.wraps(getattr(plain, "__func__", plain))
        def loss_fn(_: Any, *arguments: Any, **keywords: Any) -> Any:
            losses = plain(*arguments, **keywords)
            if torch.compiler.is_compiling():
                return losses
            summed = losses["summed"]
            if getattr(summed, "requires_grad", False) and not self._is_transformed():
                # A copy, since a submission may divide the loss or reduce it in place.
                count = losses["n_valid_examples"]
                count = count.detach().clone() if torch.is_tensor(count) else count
                self.note_loss(summed.detach().clone(), count)
            return losses

        workload.loss_fn = types.MethodType(loss_fn, workload)

    def _is_transformed(self) -> bool:
        """Returns whether tensors have no values now: in `torch.func`, or in a graph's capture."""
        return torch._C._are_functorch_transforms_active() or (
            self._device_type == "cuda" and torch.cuda.is_current_stream_capturing()
        )

    def _start_fetching(self, summed: Any, count: Any) -> Callable[[], float | None]:
        if self._device_type == "cpu":
            return lambda: mean_loss(summed, count)
        copies = [torch.as_tensor(value).to("cpu", non_blocking=True) for value in (summed, count)]
        arrived = torch.get_device_module(self._device_type).Event()
        arrived.record()
        return lambda: mean_loss(*copies) if arrived.query() else None

    # The optimizer.

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with (
            super().active(),
            register_optimizer_step_pre_hook(self._before_step),
            register_optimizer_step_post_hook(self._after_step),
        ):
            yield

    def _before_step(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        if torch.compiler.is_compiling() or self.is_shared_step:
            return
        if self._is_transformed() or any(map(callable, (*arguments[1:], *keywords.values()))):
            # The time of a closure is the model's, and cannot be taken out here.
            self._can_time = False
        self.enter_optimizer(optimizer)

    def _after_step(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        if not (torch.compiler.is_compiling() or self.is_shared_step):
            self.leave_optimizer()

    def enter_optimizer(self, optimizer: Any = None) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        if self.observation is not None and optimizer is not None and not self._is_transformed():
            with self.observation.off_clock():
                rates = (group.get("lr") for group in optimizer.param_groups)
                self.observation.learning_rates += [float(r) for r in rates if r is not None]
        if self._can_time:
            self._stopwatch.start()

    def leave_optimizer(self) -> None:
        self._depth -= 1
        if self._can_time and not self._depth:
            self._stopwatch.stop()

    @contextlib.contextmanager
    def outside_optimizer(self) -> Iterator[None]:
        is_timing = self._can_time and self._depth
        if is_timing:
            self._stopwatch.stop()
        try:
            yield
        finally:
            if is_timing:
                self._stopwatch.start()

    def take_optimizer_seconds(self) -> float | None:
        # A period is left open by a step that raised an error.
        return (
            (self._stopwatch.take_seconds() or None) if self._can_time and not self._depth else None
        )

    # Weights and gradients.

    def _parameters(self, params: Any) -> dict[str, torch.Tensor] | None:
        if self._has_stages or not isinstance(params, torch.nn.Module):
            return None
        found, shapes = state.plain_state_dict(params), self._workload.param_shapes
        # A subclass, such as a sharded tensor, may hold only a part of its values.
        is_whole = all(
            type(found.get(name)) is torch.nn.Parameter
            and found[name].shape == tuple(shape.shape_tuple)
            for name, shape in shapes.items()
        )
        return {name: found[name] for name in shapes} if is_whole else None

    def copy_weights(self, params: Any) -> Arrays | None:
        if (named := self._parameters(params)) is None:
            return None
        to_host = self._workload.backend.to_host
        return {name: to_host(p.detach().to("cpu", copy=True)) for name, p in named.items()}

    def watch_gradients(self, params: Any) -> Callable[[], None]:
        """Reads `.grad` as each backward pass ends, before anything can clip or overwrite it."""
        named, observation = self._parameters(params) or {}, self.observation
        assert observation is not None
        queue = torch.autograd.Variable._execution_engine.queue_callback
        to_host, is_queued = self._workload.backend.to_host, False

        def read() -> None:
            nonlocal is_queued
            is_queued = False
            with observation.off_clock():
                grads = ((name, p.grad) for name, p in named.items() if p.grad is not None)
                norms = {name: squared_norm(to_host(g.detach().to_dense())) for name, g in grads}
                observation.gradients.append(norms)

        def on_gradient(_: torch.Tensor) -> None:
            nonlocal is_queued
            if not (is_queued or self._is_partial):
                is_queued = True
                # Twice, to come after the callback in which DistributedDataParallel averages.
                queue(lambda: queue(read))

        trained = (p for p in named.values() if p.requires_grad)
        handles = [p.register_post_accumulate_grad_hook(on_gradient) for p in trained]

        def stop() -> None:
            for handle in handles:
                handle.remove()

        return stop
