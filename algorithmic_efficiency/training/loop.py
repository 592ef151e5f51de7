"""The timed loop: steps, and the pauses between them that evaluate, log and save.

A step costs the harness one reading of the clock. That reading lags the device, so it only decides
when to pause. A pause waits for the device and for the other ranks, and then decides by figures
that all ranks share.
"""

import dataclasses
import logging
import math
import time
import types
from collections.abc import Callable
from typing import Any

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.evaluation import Evaluator
from algorithmic_efficiency.backends.workload import BaseWorkload
from algorithmic_efficiency.data.prefetch import Workers
from algorithmic_efficiency.data.streams import InputQueue
from algorithmic_efficiency.distributed.signals import Interrupted, StopRequest
from algorithmic_efficiency.errors import DivergedError
from algorithmic_efficiency.results.summary import EndReason
from algorithmic_efficiency.rules import seeds
from algorithmic_efficiency.training.clock import Account, Clock, Totals
from algorithmic_efficiency.training.context import Plan
from algorithmic_efficiency.training.profiler import Profiler

_log = logging.getLogger(__name__)


@dataclasses.dataclass(kw_only=True)
class Progress:
    """How far a trial has come. Checkpoints store these fields by name."""

    global_step: int = 0
    # What a budget in steps is charged: a step for every batch drawn, and at least one a call.
    counted_steps: int = 0
    data_position: int = 0
    totals: Totals = dataclasses.field(default_factory=Totals)
    eval_results: list[tuple[int, dict[str, Any]]] = dataclasses.field(default_factory=list)
    validation_goal_reached: bool = False
    test_goal_reached: bool = False
    # prepare_for_eval has run, and its evaluation has not.
    evaluation_pending: bool = False
    declared_complete: bool = False
    end_reason: EndReason | None = None


@dataclasses.dataclass
class Training:
    """The three values that pass from call to call. They may be donated: keep no old ones."""

    optimizer_state: spec.OptimizerState
    params: spec.ParameterContainer
    model_state: spec.ModelAuxiliaryState


class Loop:
    def __init__(
        self,
        plan: Plan,
        workload: BaseWorkload,
        hyperparameters: spec.Hyperparameters,
        training: Training,
        progress: Progress,
        *,
        seed: int,
        launch: int,
        stop: StopRequest,
        profiler: Profiler,
        record: Callable[[dict[str, Any]], None],
        save: Callable[[], None],
        to_beat: Callable[[], tuple[float, float]],
    ) -> None:
        """`record` gets each evaluation's row. `save` is called wherever a checkpoint belongs.

        `to_beat` gives the seconds and the steps after which the trial is of no more use.
        """
        self._to_beat, self._rival = to_beat, to_beat()
        self._plan, self._backend, self._conditions = plan, plan.backend, plan.conditions
        self._workload, self._hyperparameters = workload, hyperparameters
        self._training, self._progress, self._launch = training, progress, launch
        self._stop, self._profiler, self._record, self._save = stop, profiler, record, save
        self._keys = seeds.StepKeys(seed, plan.backend.key_dtype)
        self._max_global_steps = plan.config.max_global_steps or math.inf
        workers, is_costly = plan.input_workers(), workload.pipeline.has_costly_examples
        self._workers = workload.pipeline.workers = Workers(workers if is_costly else 0)
        workload.pipeline.batch_size = plan.batch_size
        self._queue = InputQueue(
            plan.pipeline,
            seed=seeds.derive_seed(seed, seeds.Purpose.DATA),
            batch_size=plan.batch_size,
            sharding=plan.backend.sharding,
            place=workload.place,
            place_ahead=plan.backend.place_ahead,
            position=progress.data_position,
            # A second batch keeps the workers busy while the first is being finished.
            workers=min(workers, 2 if is_costly else 1),
        )
        evaluator = Evaluator(
            workload,
            batch_size=plan.eval_batch_size,
            splits=plan.config.eval_splits,
            seed=seeds.derive_seed(seed, seeds.Purpose.EVAL_SAMPLE),
            workers=plan.config.pytorch_eval_num_workers or min(self._workers.count, 1),
            before_batch=self._stop_if_asked,
        )
        self._evaluator = profiler.timed("evaluation", evaluator)
        self._train_state: dict[str, Any] = {"last_eval_time": 0}
        self._fixed_arguments: dict[str, Any] = {
            "workload": workload,
            "current_params_types": workload.model_params_types,
            "hyperparameters": hyperparameters,
            "loss_type": workload.loss_type,
            "eval_results": [],
        }
        self._schedule_evaluation(logged_since_s=0)
        plan.backend.wait_for_device()
        self.clock = Clock(progress.totals)

    def run(self) -> None:
        """Returns with `end_reason` set, unless it raises."""
        progress = self._progress
        try:
            if progress.evaluation_pending:
                self._evaluate()
            while progress.end_reason is None:
                self._share_progress()
                self._switch("submission")
                try:
                    self._train()
                    self._pause()
                except DivergedError as error:
                    _log.warning("Diverged after step %d: %s", progress.global_step, error)
                    self._switch("logging")
                    progress.end_reason = "diverged"
        except Interrupted:
            self._switch("logging")
            self._save()
            raise
        finally:
            self._queue.close()
            self._workers.close()
            self._workload.pipeline.workers = Workers()
            self.clock.switch("logging")

    def _train(self) -> None:
        """Takes steps until there may be something else to do."""
        submission, timed = self._plan.submission, self._profiler.timed
        select = timed("data_selection", submission.data_selection)
        update = timed("update_params", submission.update_params)
        workload, hyperparameters, queue = self._workload, self._hyperparameters, self._queue
        training, progress, train_state = self._training, self._progress, self._train_state
        fixed = dict(self._fixed_arguments)
        if submission.takes_train_state:
            fixed["train_state"] = types.MappingProxyType(train_state)
        counts_batches = self._conditions.goal.budget_steps is not None
        pause_step = min(self._next_eval_step, self._conditions.budget_steps)
        pause_s = min(self._next_eval_s, self._conditions.budget_s)
        if not counts_batches:
            pause_s = min(pause_s, self._rival[0])
        vote = self._backend.vote if self._backend.topology.world_size > 1 else bool
        # Drops a vote that was cast before the last pause.
        vote(False)

        while True:
            step, drawn = progress.global_step, queue.batches_drawn
            keys = self._keys[step]
            batch = select(
                workload,
                queue,
                training.optimizer_state,
                training.params,
                training.model_state,
                hyperparameters,
                step,
                keys[0],
            )
            try:
                result = update(
                    current_param_container=training.params,
                    model_state=training.model_state,
                    batch=batch,
                    optimizer_state=training.optimizer_state,
                    global_step=step,
                    rng=keys[1],
                    **fixed,
                )
            except spec.TrainingCompleteError:
                progress.declared_complete = True
            else:
                self._adopt("update_params", result)
            progress.global_step = step + 1
            progress.counted_steps += max(1, queue.batches_drawn - drawn) if counts_batches else 1

            now_s = train_state["accumulated_submission_time"] = self.clock.submission_s()
            train_state["last_step_end_time"] = time.time()
            if (
                progress.counted_steps >= pause_step
                or progress.global_step >= self._max_global_steps
                or progress.declared_complete
                or vote(now_s >= pause_s or self._stop.signal_number > 0)
            ):
                return

    def _pause(self) -> None:
        progress, conditions = self._progress, self._conditions
        self._switch("submission")
        is_due = not self._plan.config.skip_evals and (
            progress.counted_steps >= self._next_eval_step
            or progress.totals.submission >= self._next_eval_s
            or progress.counted_steps == conditions.budget_steps
            or progress.global_step >= self._max_global_steps
            or progress.declared_complete
        )
        prepare = self._plan.submission.prepare_for_eval
        if is_due and prepare is not None:
            result = self._profiler.timed("prepare_for_eval", prepare)(
                current_param_container=self._training.params,
                model_state=self._training.model_state,
                optimizer_state=self._training.optimizer_state,
                global_step=progress.global_step,
                rng=self._keys[progress.global_step - 1][2],
                **self._fixed_arguments,
            )
            self._adopt("prepare_for_eval", result)
        self._switch("logging")
        in_budget = conditions.within_budget(progress.totals.submission, progress.counted_steps)
        if is_due and (in_budget or conditions.version.evaluates_over_budget):
            self._evaluate()
        else:
            progress.end_reason = self._end_reason()
            if progress.end_reason:
                self._save()
        if progress.end_reason is None:
            self._stop_if_asked()

    def _evaluate(self) -> None:
        progress, workload = self._progress, self._workload
        progress.evaluation_pending = True
        self._switch("evaluation")
        workload.check_can_evaluate(self._training.params)
        row: dict[str, Any] = self._evaluator(self._training.params, self._training.model_state)
        self._switch("logging")
        self._train_state["last_eval_time"] = time.time()
        totals = progress.totals
        row |= {
            "score": totals.submission,
            "accumulated_submission_time": totals.submission,
            "accumulated_input_time": totals.input_wait,
            "accumulated_eval_time": totals.evaluation,
            "accumulated_logging_time": totals.logging,
            "total_duration": totals.wall,
            "global_step": progress.global_step,
            "counted_steps": progress.counted_steps,
            "preemption_count": self._launch,
        }
        progress.eval_results.append((progress.global_step, row))
        progress.evaluation_pending = False
        progress.validation_goal_reached |= workload.has_reached_validation_target(row)
        progress.test_goal_reached |= workload.has_reached_test_target(row)
        # A self-tuning submission may notice and recover, and no other trial is waiting.
        gives_up = has_diverged(row) and self._plan.config.tuning_ruleset == "external"
        progress.end_reason = "diverged" if gives_up else self._end_reason()
        self._record(row)
        self._save()
        self._switch("logging")
        self._schedule_evaluation(progress.totals.logging - row["accumulated_logging_time"])

    def _schedule_evaluation(self, logged_since_s: float) -> None:
        goal, results = self._conditions.goal, self._progress.eval_results
        self._next_eval_step = self._next_eval_s = math.inf
        if self._plan.config.skip_evals:
            return
        if not results:
            self._next_eval_step = 1
        elif period := goal.eval_period_steps:
            self._next_eval_step = (results[-1][1]["counted_steps"] // period + 1) * period
        else:
            # The period is of wall time since the last evaluation ended, so logging uses some.
            self._next_eval_s = results[-1][1]["score"] + goal.eval_period_s - logged_since_s

    def _end_reason(self) -> EndReason | None:
        progress, conditions = self._progress, self._conditions
        if progress.validation_goal_reached and progress.test_goal_reached:
            return "targets"
        # The next step has to fit too.
        if not conditions.within_budget(progress.totals.submission, progress.counted_steps + 1):
            return "budget"
        if progress.declared_complete:
            return "submission"
        self._rival = rival_s, rival_steps = self._to_beat()
        # A budget in steps is scored in steps too, so there it must have lost both races.
        if progress.totals.submission >= rival_s and (
            conditions.goal.budget_steps is None or progress.counted_steps >= rival_steps
        ):
            return "beaten"
        return "max_global_steps" if progress.global_step >= self._max_global_steps else None

    def _switch(self, account: Account) -> None:
        """Closes the open account once every rank's work is done. All keep rank 0's totals."""
        backend, progress = self._backend, self._progress
        backend.wait_for_device()
        backend.gather(None)
        self.clock.switch(account)
        progress.data_position = self._queue.position
        progress.totals.input_wait += self._queue.waited_s
        self._queue.waited_s = 0.0
        progress.totals = self.clock.totals = backend.gather(progress.totals)[0]

    def _stop_if_asked(self) -> None:
        if signal_number := max(self._backend.gather(self._stop.signal_number)):
            raise Interrupted(signal_number)

    def _adopt(self, function: str, result: Any) -> None:
        training = self._training
        try:
            training.optimizer_state, training.params, training.model_state = result
        except (TypeError, ValueError):
            raise TypeError(
                f"{function} must return (optimizer_state, params, model_state), "
                f"but returned {result!r:.200}"
            ) from None

    def _share_progress(self) -> None:
        """Brings what the submission can see up to date."""
        progress, shown = self._progress, self._fixed_arguments["eval_results"]
        # Copies, because the trial's result is read from these rows.
        shown.extend((step, dict(row)) for step, row in progress.eval_results[len(shown) :])
        self._train_state.update(
            validation_goal_reached=progress.validation_goal_reached,
            test_goal_reached=progress.test_goal_reached,
            is_time_remaining=True,
            training_complete=False,
            accumulated_submission_time=progress.totals.submission,
            accumulated_eval_time=progress.totals.evaluation,
            accumulated_logging_time=progress.totals.logging,
            last_step_end_time=time.time(),
        )


def has_diverged(row: dict[str, Any]) -> bool:
    return not all(math.isfinite(v) for name, v in row.items() if name.startswith("validation/"))
