"""What can be seen from inside a training step: its loss, gradient, learning rate and timing.

The training step that the bundled algorithms and `define_submission` share reports to the
`current()` observer. Of any other step, an observer knows only what the framework lets it see.
"""

import contextlib
import contextvars
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

# By the name of the parameter, with a dot between the levels.
Arrays: TypeAlias = Mapping[str, np.ndarray]
SquaredNorms: TypeAlias = dict[str, float]

# How often the loss is fetched for the progress line.
_LOSS_PERIOD_S = 0.2


@dataclasses.dataclass
class Observation:
    """What has been seen of one step for the diagnostics."""

    # Returns a context inside which the submission's clock stands still.
    off_clock: Callable[[], contextlib.AbstractContextManager[None]]
    # The weights that the step started from, if they are known.
    weights: Arrays | None
    # For each training pass, this rank's summed loss and its number of examples.
    losses: list[tuple[Any, Any]] = dataclasses.field(default_factory=list)
    gradients: list[SquaredNorms] = dataclasses.field(default_factory=list)
    # One for each parameter group.
    learning_rates: list[float] = dataclasses.field(default_factory=list)


class StepObserver:
    """Watches one trial's steps. This class itself sees nothing, and stands in outside a trial."""

    def __init__(self) -> None:
        # Set only during a step that the diagnostics record.
        self.observation: Observation | None = None
        # Whether the step is the shared one, whose first pass is known to be of the whole batch.
        self.is_shared_step = False
        # A recent training loss. Any thread may read it.
        self.loss: float | None = None
        # Returns the training weights that an optimizer state holds during an evaluation.
        self.parked_weights: Callable[[Any], Any] = lambda state: None
        self._newest_loss: tuple[Any, Any] | None = None
        self._fetch_loss: Callable[[], float | None] | None = None
        self._next_fetch_s = 0.0
        self._ignores_losses = False
        # Whether the passes are of micro-batches, whose loss and gradient are not the step's.
        self._is_partial = False

    # For the training step.

    def start_step(self, params: Any) -> None:
        """Takes the training weights, once any swap for an evaluation has been undone."""
        self.is_shared_step, self._ignores_losses = True, False
        if self.observation is not None:
            with self.observation.off_clock():
                self.observation.weights = self.copy_weights(params)

    def note_loss(self, summed: Any, count: Any) -> None:
        """Takes a training pass's summed loss and number of examples. It never waits for them."""
        if self._ignores_losses or self._is_partial:
            return
        # The shared step's later passes are at other weights, as SAM's second is.
        self._newest_loss, self._ignores_losses = (summed, count), self.is_shared_step
        if self.observation is not None:
            self.observation.losses.append(self._newest_loss)
        if self._fetch_loss is None and (now := time.perf_counter()) >= self._next_fetch_s:
            self._next_fetch_s = now + _LOSS_PERIOD_S
            self._fetch_loss = self._start_fetching(summed, count)
        if self._fetch_loss is not None and (loss := self._fetch_loss()) is not None:
            self.loss, self._fetch_loss = loss, None

    @contextlib.contextmanager
    def partial_passes(self) -> Iterator[None]:
        """Ignores the losses and the gradients of the passes inside the block."""
        self._is_partial = True
        try:
            yield
        finally:
            self._is_partial = False

    def note_learning_rate(self, compute: Callable[[], float | None]) -> None:
        """Takes a function that returns this step's learning rate, or None if it is unknown."""
        if self.observation is not None:
            with self.observation.off_clock():
                if (rate := compute()) is not None:
                    self.observation.learning_rates.append(float(rate))

    def enter_optimizer(self, optimizer: Any = None) -> None:
        """Counts the time until `leave_optimizer` as the optimizer's. Such periods may nest."""

    def leave_optimizer(self) -> None:
        """Ends the period that `enter_optimizer` began."""

    def outside_optimizer(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context whose time is not the optimizer's, such as that of its closure."""
        return contextlib.nullcontext()

    # For the harness.

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Makes this the `current()` observer inside the block."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def watch_gradients(self, params: Any) -> Callable[[], None]:
        """Prepares to see the next step's gradients. Call the result after it, off the clock."""
        return lambda: None

    def copy_weights(self, params: Any) -> Arrays | None:
        """Returns a copy on the host, or None unless `params` holds the workload's whole model."""
        return None

    def take_optimizer_seconds(self) -> float | None:
        """Returns the optimizer's time since the last call, or None if it cannot be told apart."""
        return None

    def update_loss(self) -> None:
        """Makes `loss` that of the last step. It waits for the device, so call it off the clock."""
        if self._newest_loss is not None:
            self.loss, self._fetch_loss = mean_loss(*self._newest_loss), None

    def _start_fetching(self, summed: Any, count: Any) -> Callable[[], float | None]:
        """Returns a function that gives the mean loss once it is on the host, and None before."""
        return lambda: None


def mean_loss(summed: Any, count: Any) -> float:
    """Returns the mean loss. As in training, it is 0 for a batch without one valid label."""
    return float(summed) / (float(count) or 1)


def squared_norm(array: np.ndarray) -> float:
    """Returns the sum of the squares in double precision, without a copy of that size."""
    flat = (np.abs(array) if np.iscomplexobj(array) else array).ravel(order="K")
    return float(np.einsum("i,i->", flat, flat, dtype=np.float64))


_current: contextvars.ContextVar[StepObserver] = contextvars.ContextVar("observer")


def current() -> StepObserver:
    """Returns the running trial's observer, or else one that ignores what it is told."""
    return _current.get(None) or StepObserver()
