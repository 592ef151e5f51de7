"""Observes a JAX step. Nothing inside a compiled step can be seen, or timed apart from the rest."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from algorithmic_efficiency.backends import observer
from algorithmic_efficiency.backends.observer import Arrays, StepObserver, mean_loss, squared_norm
from algorithmic_efficiency.backends.workload import BaseWorkload


class JaxObserver(StepObserver):
    """The shared step sets these attributes. Kept here, they stay out of its checkpoints."""

    # global_step -> the learning rate, or None if it is unknown
    learning_rate: Callable[[int], float | None] | None = None
    # Whether a user's optimizer has ever asked for the rate of the schedule that it was given.
    schedule_is_used = False
    # params, optimizer state -> the weights at which the gradient is computed
    gradient_point: Callable[[Any, Any], Any]
    # those weights, model state, batch, key -> the gradient
    gradient: Callable[[Any, Any, Any, Any], Any]

    def __init__(self, workload: BaseWorkload | None = None) -> None:
        super().__init__()
        self._workload = workload
        self._gradient_arguments: tuple[Any, ...] | None = None

    def start_compiled_step(
        self, params: Any, state: Any, model_state: Any, batch: Any, rng: Any, global_step: int
    ) -> None:
        """Keeps what is needed to compute this step's gradient again, before it is donated."""
        self.start_step(params)
        if self.observation is None:
            return
        with self.observation.off_clock():
            copies = jax.tree.map(np.array, (self.gradient_point(params, state), model_state))
            self._gradient_arguments, self._global_step = (*copies, batch, rng), global_step

    def note_loss(self, summed: Any, count: Any) -> None:
        if self._workload is not None:
            super().note_loss(summed, count)

    def watch_gradients(self, params: Any) -> Callable[[], None]:
        # More outputs would change the compiled step, and with it the last bits of its results.
        # Computed before the step, the gradient would do some of that step's tracing for it.
        def compute_again() -> None:
            arguments, self._gradient_arguments = self._gradient_arguments, None
            if arguments and self.observation:
                grads = self.copy_weights(self.gradient(*arguments)) or {}
                self.observation.gradients.append({k: squared_norm(v) for k, v in grads.items()})
                # Only now has the first step been traced, and shown whether it uses the schedule.
                rate = self.learning_rate and self.learning_rate(self._global_step)
                if rate is not None:
                    self.observation.learning_rates.append(float(rate))

        return compute_again

    def copy_weights(self, params: Any) -> Arrays | None:
        assert self._workload is not None
        shapes, leaves = _by_name(self._workload.param_shapes), _by_name(params)
        if shapes.keys() != leaves.keys():
            return None
        copies = {}
        for name, leaf in leaves.items():
            is_array = isinstance(leaf, jax.Array)
            if is_array and not (leaf.is_fully_addressable or leaf.is_fully_replicated):
                return None
            host, shape = self._workload.backend.to_host(leaf), tuple(shapes[name].shape_tuple)
            # Under pmap the first device's weights stand for all, as they do in an evaluation.
            host = host[0] if host.shape == (jax.device_count(), *shape) else host
            if host.shape != shape:
                return None
            copies[name] = np.array(host)
        return copies

    def _start_fetching(self, summed: Any, count: Any) -> Callable[[], float | None]:
        return lambda: mean_loss(summed, count) if summed.is_ready() else None


def _by_name(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def current() -> JaxObserver:
    """Returns the running trial's observer, or else one that ignores what it is told."""
    found = observer.current()
    return found if isinstance(found, JaxObserver) else JaxObserver()
