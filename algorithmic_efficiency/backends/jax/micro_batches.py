"""A JAX workload whose training passes run one micro-batch at a time.

The shared training step accumulates, through `sum_over_micro_batches`. For any other submission,
`model_fn` and `loss_fn` keep no activations, and the backward pass computes them again.
"""

import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import micro_batches
from algorithmic_efficiency.backends.jax import recomputation
from algorithmic_efficiency.backends.jax.workload import JaxWorkload
from algorithmic_efficiency.data.pipeline import Batch
from algorithmic_efficiency.errors import InputError

# By the id of large logits that `model_fn` has returned, a function that computes one part of them.
# `loss_fn` uses that instead, and XLA then drops the whole logits if nothing else reads them.
_part_of_logits: dict[int, Callable[[jax.Array], jax.Array]] = {}


class MicroBatched(JaxWorkload):
    """A mixin, which must precede the workload's own class among the bases."""

    # Whether `model_fn` is being given a micro-batch, and so must not divide it.
    _is_accumulating = False
    _has_model_state = False

    @property
    def accumulates(self) -> bool:
        return not (self._has_model_state or self.divides_by_layer)

    @property
    def _devices(self) -> int:
        """The number of devices whose shards are in a batch that `model_fn` gets."""
        return 1 if self.has_device_axis else self.backend.sharding.count

    def _init_model(self, rng: spec.RandomState) -> spec.ModelInitState:
        params, model_state = super()._init_model(rng)
        self._has_model_state = bool(jax.tree.leaves(model_state))
        can_divide = self.divides_by_layer or self.recomputes_by_block or self.has_device_axis
        if self._has_model_state and not can_divide:
            raise InputError(
                f"The model of {self.pipeline.spec.name} has {', '.join(model_state)}. In JAX such "
                "state comes from the whole batch, so micro-batches would change the function. "
                "Drop --micro_batches, or use a norm without state, such as nn.GroupNorm."
            )
        return params, model_state

    def sum_over_micro_batches(
        self, function: Callable[[Batch, spec.RandomState], Any], batch: Batch, rng: Any
    ) -> Any:
        """Returns the sum of `function(micro_batch, its_key)`, computing one at a time."""
        stacked = self._stack(batch)

        @jax.jit
        def one(number: jax.Array) -> Any:
            return function(micro_batches.take(stacked, number), _key_of(rng, number))

        def add(total: Any, number: jax.Array) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, one(number)), None

        numbers = jnp.arange(self.backend.micro_batches)
        self._is_accumulating = True
        try:
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(one, numbers[0]))
            return jax.lax.scan(add, zeros, numbers)[0]
        finally:
            self._is_accumulating = False

    def _stack(self, batch: Batch) -> Batch:
        count = self.backend.micro_batches
        return _on_device(micro_batches.stack_batch(self.pipeline, batch, count, self._devices))

    def model_fn(
        self,
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: dict[str, spec.Tensor],
        model_state: spec.ModelAuxiliaryState,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[spec.Tensor, spec.ModelAuxiliaryState]:
        batch, undivided = augmented_and_preprocessed_input_batch, super().model_fn
        count = self.backend.micro_batches

        def forward(part: Batch, key: spec.RandomState) -> Any:
            return undivided(params, part, model_state, mode, key, *args, **kwargs)

        if self._is_accumulating or mode != spec.ForwardPassMode.TRAIN:
            return forward(batch, rng)
        if self.divides_by_layer or (self._has_model_state and not self.has_device_axis):
            with recomputation.dividing_layers(count, self._devices):
                return forward(batch, rng)
        stacked = self._stack(batch)

        def one(number: jax.Array) -> Any:
            return forward(micro_batches.take(stacked, number), _key_of(rng, number))

        outputs, states = _recomputed_in_turn(one, count)
        logits = micro_batches.unstack(outputs, self._devices)
        if self.has_large_logits:
            _part_of_logits[id(logits)] = lambda number: one(number)[0]
            weakref.finalize(logits, _part_of_logits.pop, id(logits), None)
        # Under pmap an evaluation averages the devices' running statistics, and they are linear.
        return logits, jax.tree.map(_mean, states)

    def loss_fn(
        self,
        label_batch: spec.Tensor,
        logits_batch: spec.Tensor,
        mask_batch: spec.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, spec.Tensor]:
        undivided: Any = super().loss_fn  # type: ignore[safe-super]
        if (part_of_logits := _part_of_logits.get(id(logits_batch))) is None:
            return undivided(label_batch, logits_batch, mask_batch, label_smoothing)
        count = self.backend.micro_batches
        stacked = _on_device(micro_batches.stack((label_batch, mask_batch), count, self._devices))

        def one(number: jax.Array) -> Any:
            labels, mask = micro_batches.take(stacked, number)
            return undivided(labels, part_of_logits(number), mask, label_smoothing)

        return {
            name: micro_batches.unstack(values, self._devices) if values.ndim > 1 else values.sum()
            for name, values in _recomputed_in_turn(one, count).items()
        }


def _recomputed_in_turn(function: Callable[[jax.Array], Any], count: int) -> Any:
    """Returns the stacked results for each micro-batch's number, and keeps no activations."""
    return jax.lax.map(jax.checkpoint(function, prevent_cse=False), jnp.arange(count))


def _key_of(rng: spec.RandomState, number: jax.Array) -> Any:
    return None if rng is None else jax.random.fold_in(jnp.asarray(rng), number)


def _on_device(stacked: Any) -> Any:
    """NumPy's arrays cannot be indexed by a traced number."""
    return jax.tree.map(lambda x: jnp.asarray(x) if micro_batches.has_rows(x) else x, stacked)


def _mean(values: jax.Array) -> jax.Array:
    """Returns the mean over the first axis. That of equal values is exactly that value."""
    is_float = jnp.issubdtype(values.dtype, jnp.floating)
    return values[0] + (values - values[0]).mean(axis=0) if is_float else values[0]
