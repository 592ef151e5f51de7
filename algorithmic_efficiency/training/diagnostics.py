"""Takes the steps at which something is measured: those of --diagnostics_every, and the first."""

import collections
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.backends.observer import (
    Arrays,
    Observation,
    SquaredNorms,
    StepObserver,
    mean_loss,
    squared_norm,
)
from algorithmic_efficiency.results import diagnostics as columns
from algorithmic_efficiency.training.clock import Clock
from algorithmic_efficiency.training.progress import Progress
from algorithmic_efficiency.training.submission_calls import TrainingState

T = TypeVar("T")


class Diagnostics:
    """The loop calls `step` in place of the submission's, once `next_step` has come.

    Args:
        every: The period in steps, or None for no rows.
        log: Takes a row, and the `global_step` that its call of `update_params` got.
        may_swap_weights: Whether the submission has a `prepare_for_eval`.
    """

    def __init__(
        self,
        every: int | None,
        observer: StepObserver,
        state: TrainingState,
        progress: Progress,
        *,
        clock: Clock,
        backend: Backend,
        log: Callable[[dict[str, float], int], None],
        may_swap_weights: bool,
    ) -> None:
        self._every, self._observer, self._state, self._progress = every, observer, state, progress
        self._clock, self._backend, self._log = clock, backend, log
        self.next_step: float = progress.global_step
        # The clock's reading after this launch's first step, which compiles and is not typical.
        self.timed_from_s: float | None = None
        # The weights that the last step left. `prepare_for_eval` may have swapped them since.
        self._weights: Arrays | None = None
        step = progress.global_step
        was_evaluated = progress.evaluation_pending or progress.last_row.get("global_step") == step
        if self._is_due() and not (may_swap_weights and was_evaluated):
            self._weights = observer.copy_weights(state.params)

    def step(self, take_step: Callable[[], None]) -> None:
        """Takes a step on the clock, and measures what is due off it. All ranks must call this."""
        if self._is_due():
            self._observe(take_step)
        else:
            take_step()
        observer, step = self._observer, self._progress.global_step
        # The shared step hands over its weights itself.
        lead = 0 if observer.is_shared_step else 1
        needs_weights = lead and self._is_due() and self._weights is None
        if needs_weights or self.timed_from_s is None:
            with self._clock.paused():
                if needs_weights:
                    self._weights = observer.copy_weights(self._state.params)
                if self.timed_from_s is None:
                    observer.take_optimizer_seconds()
                    self.timed_from_s = self._clock.submission_s()
        self.next_step = step + -step % self._every - lead if self._every else math.inf

    def _is_due(self) -> bool:
        return self._every is not None and self._progress.global_step % self._every == 0

    def _observe(self, take_step: Callable[[], None]) -> None:
        observer, step = self._observer, self._progress.global_step
        seen = observer.observation = Observation(self._clock.paused, self._weights)
        self._weights = None
        with self._clock.paused():
            finish_gradients = observer.watch_gradients(self._state.params)
        take_step()
        with self._clock.paused():
            finish_gradients()
            observer.observation = None
            weights = observer.copy_weights(self._state.params)
            if row := self._row(seen, weights):
                self._log(row, step)
            if self._is_due() and not observer.is_shared_step:
                self._weights = weights
            # Freeing the copies takes time too.
            seen.weights = weights = None

    def _row(self, seen: Observation, after: Arrays | None) -> dict[str, float]:
        row = {}
        own = self._of_whole_batch(seen.losses)
        if all(losses := self._backend.gather(own and (float(own[0]), float(own[1])))):
            row[columns.LOSS] = mean_loss(*np.sum(np.array(losses), axis=0))
        rates = seen.learning_rates
        if len(set(rates)) == 1:
            row[columns.LEARNING_RATE] = rates[0]
        else:
            row |= {f"{columns.LEARNING_RATE}/group_{i}": rate for i, rate in enumerate(rates)}
        if gradient := self._of_whole_batch(seen.gradients):
            row |= _norms(columns.GRAD_NORM, gradient)
        if after:
            row |= _norms(columns.WEIGHT_NORM, {k: squared_norm(v) for k, v in after.items()})
        if after and (before := seen.weights):
            with np.errstate(all="ignore"):
                moved = {name: squared_norm(after[name] - before[name]) for name in after}
            row |= _norms(columns.UPDATE_NORM, moved)
        return row

    def _of_whole_batch(self, passes: list[T]) -> T | None:
        """Of another step's several passes, each may be of a part of the batch or other weights."""
        return passes[0] if passes and (self._observer.is_shared_step or not passes[1:]) else None


def _norms(column: str, by_parameter: SquaredNorms) -> dict[str, Any]:
    """Returns the norm over all parameters, and that of each layer."""
    by_layer: dict[str, float] = collections.defaultdict(float)
    for name, squared in by_parameter.items():
        by_layer[name.rpartition(".")[0] or name] += squared
    total = {column: math.sqrt(sum(by_layer.values()))}
    return total | {f"{column}/{layer}": math.sqrt(value) for layer, value in by_layer.items()}
