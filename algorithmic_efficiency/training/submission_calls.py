"""Calling a submission's functions with the official arguments, and keeping what they return."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.workload import BaseWorkload
from algorithmic_efficiency.data.streams import InputQueue
from algorithmic_efficiency.loading.submission import Submission
from algorithmic_efficiency.rules import seeds
from algorithmic_efficiency.training import hooks
from algorithmic_efficiency.training.clock import Clock
from algorithmic_efficiency.training.progress import Progress
from algorithmic_efficiency.training.train_state import TrainState


@dataclasses.dataclass
class TrainingState:
    """The three values that pass from call to call. JAX may donate them, so keep no old ones."""

    optimizer_state: spec.OptimizerState
    params: spec.ParameterContainer
    model_state: spec.ModelAuxiliaryState

    def replace_with(self, result: Any, function: str) -> None:
        """Takes over what the submission's `function` has returned."""
        try:
            self.optimizer_state, self.params, self.model_state = result
        except (TypeError, ValueError):
            raise TypeError(
                f"{function} must return (optimizer_state, params, model_state), "
                f"but returned {result!r:.200}"
            ) from None


class SubmissionCalls:
    """The submission's part of the loop. All of it is on the submission's clock."""

    def __init__(
        self,
        submission: Submission,
        workload: BaseWorkload,
        hyperparameters: spec.Hyperparameters,
        state: TrainingState,
        *,
        queue: InputQueue,
        progress: Progress,
        clock: Clock,
        seed: int,
    ) -> None:
        self._select = hooks.wrap("data_selection", submission.data_selection)
        self._update = hooks.wrap("update_params", submission.update_params)
        prepare = submission.prepare_for_eval
        self._prepare = prepare and hooks.wrap("prepare_for_eval", prepare)
        self._workload, self._hyperparameters, self._state = workload, hyperparameters, state
        self._queue, self._progress, self._clock = queue, progress, clock
        self._keys = seeds.StepKeys(seed, workload.backend.key_dtype)
        self._counts_batches = workload.goal.budget.counts_steps
        self._takes_train_state = submission.takes_train_state
        self._train_state = TrainState()
        self._backend, self._is_only_rank = (
            workload.backend,
            workload.backend.topology.world_size == 1,
        )
        self._previous_exchange: Callable[[], np.ndarray] | None = None
        self._eval_results: list[tuple[int, dict[str, Any]]] = []
        self._prepare_arguments: dict[str, Any] = {
            "workload": workload,
            "current_params_types": workload.model_params_types,
            "hyperparameters": hyperparameters,
            "loss_type": workload.loss_type,
            "eval_results": self._eval_results,
        }
        self._update_arguments = dict(self._prepare_arguments)
        if self._takes_train_state:
            self._update_arguments["train_state"] = self._train_state

    def step(self) -> None:
        """Calls data_selection and update_params once, and counts the step."""
        state, progress, queue = self._state, self._progress, self._queue
        step, batches_before = progress.global_step, queue.batches_drawn
        keys = self._keys[step]
        batch = self._select(
            self._workload,
            queue,
            state.optimizer_state,
            state.params,
            state.model_state,
            self._hyperparameters,
            step,
            keys[0],
        )
        try:
            result = self._update(
                current_param_container=state.params,
                model_state=state.model_state,
                batch=batch,
                optimizer_state=state.optimizer_state,
                global_step=step,
                rng=keys[1],
                **self._update_arguments,
            )
        except spec.TrainingCompleteError:
            progress.declared_complete = True
        else:
            state.replace_with(result, "update_params")
        progress.global_step = step + 1
        batches = queue.batches_drawn - batches_before if self._counts_batches else 1
        progress.counted_steps += batches or 1

    def any_rank_is_past(self, pause_s: float, is_asked_to_stop: bool) -> bool:
        """Reads the clock after a step, and returns whether it is time for all ranks to pause.

        No rank waits for another here, so with several ranks the answer is that of the step before.
        """
        now_s = self._clock.submission_s()
        if self._is_only_rank:
            if self._takes_train_state:
                self._train_state.after_step(now_s, time.time())
            return now_s >= pause_s or is_asked_to_stop
        previous = self._previous_exchange
        self._previous_exchange = self._backend.start_maximum(
            [now_s, time.time(), now_s >= pause_s or is_asked_to_stop]
        )
        self._train_state.after_step_of_ranks(self._previous_exchange)
        return previous is not None and bool(previous()[2])

    def prepare_for_eval(self) -> None:
        """Calls the function of that name, if the submission has one."""
        if self._prepare is None:
            return
        state, step = self._state, self._progress.global_step
        batches_before = self._queue.batches_drawn
        result = self._prepare(
            current_param_container=state.params,
            model_state=state.model_state,
            optimizer_state=state.optimizer_state,
            global_step=step,
            rng=self._keys[step - 1][2],
            **self._prepare_arguments,
        )
        state.replace_with(result, "prepare_for_eval")
        if self._counts_batches:
            self._progress.counted_steps += self._queue.batches_drawn - batches_before

    def share_progress(self) -> None:
        """Brings the `eval_results` and `train_state` that the submission sees up to date."""
        progress, shown = self._progress, self._eval_results
        # Copies, because the trial's result is read from these rows.
        shown.extend((step, dict(row)) for step, row in progress.eval_results[len(shown) :])
        clock, self._previous_exchange = self._clock, None
        self._train_state.after_pause(progress, clock.time_of_day, clock.end_of_last_evaluation)
