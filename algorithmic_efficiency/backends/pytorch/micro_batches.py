"""A PyTorch workload whose training passes run one micro-batch at a time.

The shared training step accumulates, through `micro_batches_of`. For any other submission,
`model_fn` and `loss_fn` keep no activations, and the backward pass computes them again.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import micro_batches, nesting
from algorithmic_efficiency.backends.pytorch import recomputation
from algorithmic_efficiency.backends.pytorch.recomputation import Buffers, DeferredLogits
from algorithmic_efficiency.backends.pytorch.workload import PyTorchWorkload
from algorithmic_efficiency.data.pipeline import Batch
from algorithmic_efficiency.errors import InputError

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class MicroBatched(PyTorchWorkload):
    """A mixin, which must precede the workload's own class among the bases."""

    # Whether `model_fn` is being given a micro-batch, and so must not divide it.
    _is_accumulating = False

    @property
    def accumulates(self) -> bool:
        return not self.divides_by_layer

    def _wrap(self, model: nn.Module, is_compiled: bool) -> nn.Module:
        # Inside DistributedDataParallel, which must not be called again in the backward pass.
        if is_compiled:
            model.compile(dynamic=False)
        return super()._wrap(model, False)

    def micro_batches_of(self, model: nn.Module, batch: Batch) -> Iterator[Batch]:
        """Yields each micro-batch, for a forward and a backward pass before the next is asked for.

        The ranks exchange gradients only in the last pass, and only the first updates the buffers.
        """
        _check_can_divide(model)
        parts, buffers = self._divide(batch), Buffers(model)
        no_sync = getattr(model, "no_sync", contextlib.nullcontext)
        self._is_accumulating = True
        try:
            for number, part in enumerate(parts):
                with (
                    no_sync() if number < len(parts) - 1 else contextlib.nullcontext(),
                    buffers.borrowed() if number else contextlib.nullcontext(),
                ):
                    yield part
        finally:
            self._is_accumulating = False

    def _divide(self, batch: Batch) -> list[Batch]:
        count = self.backend.micro_batches
        stacked = micro_batches.stack_batch(self.pipeline, batch, count)
        return [micro_batches.take(stacked, number) for number in range(count)]

    def model_fn(
        self,
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: dict[str, spec.Tensor],
        model_state: spec.ModelAuxiliaryState,
        mode: spec.ForwardPassMode,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[spec.Tensor, spec.ModelAuxiliaryState]:
        batch, undivided = augmented_and_preprocessed_input_batch, super().model_fn

        def forward(model: nn.Module, part: Batch) -> Any:
            return undivided(model, part, model_state, mode, *args, **kwargs)[0]

        if self._is_accumulating or mode != spec.ForwardPassMode.TRAIN:
            return undivided(params, batch, model_state, mode, *args, **kwargs)
        _check_can_divide(params)
        if self.divides_by_layer:
            check = recomputation.WeightsCheck(params)
            with recomputation.dividing_layers(self.backend.micro_batches, check):
                return forward(params, batch), None
        passes = _Passes(params, forward, self._divide(batch), self.backend.device)
        return (DeferredLogits(passes.run) if self.has_large_logits else passes.run()), None

    def loss_fn(
        self,
        label_batch: spec.Tensor,
        logits_batch: spec.Tensor,
        mask_batch: spec.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, spec.Tensor]:
        undivided: Any = super().loss_fn  # type: ignore[safe-super]
        if not isinstance(logits_batch, DeferredLogits) or logits_batch.is_whole:
            logits = recomputation.resolved(logits_batch)
            return undivided(label_batch, logits, mask_batch, label_smoothing)
        stacked = micro_batches.stack((label_batch, mask_batch), self.backend.micro_batches)

        def loss(number: int, logits: torch.Tensor) -> Any:
            labels, mask = micro_batches.take(stacked, number)
            return undivided(labels, logits, mask, label_smoothing)

        return logits_batch.compute(loss)


class _Passes:
    """The forward passes that one call of `model_fn` stands for, as they would have run then."""

    def __init__(
        self,
        model: nn.Module,
        forward: Callable[[nn.Module, Batch], Any],
        parts: Sequence[Batch],
        device: torch.device,
    ) -> None:
        self._model, self._forward, self._parts, self._device = model, forward, parts, device
        self._has_gradients = torch.is_grad_enabled()
        self._autocast = functools.partial(
            torch.autocast,
            device.type,
            torch.get_autocast_dtype(device.type),
            enabled=torch.is_autocast_enabled(device.type),
            # A cast that the passes shared would sum their gradients in half precision.
            cache_enabled=False,
        )
        self._check = recomputation.WeightsCheck(model)
        self._generator: Any = torch if device.type == "cpu" else torch.get_device_module(device)
        self._first_draws: torch.Tensor | None = None

    def run(self, finish: Callable[[int, Any], Any] = lambda number, logits: logits) -> Any:
        """Returns the joined results of `finish(number, logits)`, which is part of each pass."""
        self._check()
        with torch.set_grad_enabled(self._has_gradients), self._same_draws() as is_first:
            if not isinstance(wrapper := _distributed(self._model), DistributedDataParallel):
                return self._run_parts(self._model, finish, is_first)
            # All the passes are to count as one. PyTorch has no public way to say so.
            wrapper._pre_forward(self._parts[0])
            return wrapper._post_forward(self._run_parts(wrapper.module, finish, is_first))

    @contextlib.contextmanager
    def _same_draws(self) -> Iterator[bool]:
        """Yields whether this is the first run. Later ones repeat its dropout masks."""
        now = self._generator.get_rng_state()
        if self._first_draws is None:
            self._first_draws = now
            yield True
            return
        self._generator.set_rng_state(self._first_draws)
        try:
            yield False
        finally:
            self._generator.set_rng_state(now)

    def _run_parts(self, model: nn.Module, finish: Callable[..., Any], is_first: bool) -> Any:
        buffers, may_update = Buffers(model), is_first

        def one(number: int, part: Batch) -> Any:
            nonlocal may_update
            # Rank 0's running statistics are the ones that K ranks would keep.
            updates, may_update = may_update, False
            with contextlib.nullcontext() if updates else buffers.borrowed(), self._autocast():
                logits = self._forward(model, part)
            return finish(number, logits)

        results = [
            recomputation.recomputed(one, number, part, check=self._check)
            for number, part in enumerate(self._parts)
        ]
        return nesting.combine(_join, results)


def _join(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    """Concatenates values of examples, and adds totals."""
    return torch.cat(list(parts)) if parts[0].ndim else torch.stack(list(parts)).sum()


def _distributed(model: nn.Module) -> nn.Module | None:
    """Returns the model's DistributedDataParallel, which a submission may have compiled."""
    wrapped = getattr(model, "_orig_mod", model)
    return wrapped if isinstance(wrapped, DistributedDataParallel) else None


def _check_can_divide(model: nn.Module) -> None:
    if torch._C._are_functorch_transforms_active():
        raise InputError(
            "The submission calls model_fn inside a transform of torch.func, which cannot "
            "recompute activations. Use backward or torch.autograd.grad, or drop --micro_batches."
        )
    for name, layer in model.named_modules():
        if any(getattr(layer, kind) for kind in _HOOKS):
            raise InputError(
                f"The submission has a hook on {f'the layer {name}' if name else 'the model'}. "
                "With --micro_batches it would see each micro-batch in turn, and not the whole "
                "batch. Remove the hook, or drop the flag."
            )
