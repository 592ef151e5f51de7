"""One trial: making its model, restoring its checkpoint, and running the loop."""

import contextlib
import dataclasses
import logging
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.backends.evaluation import Evaluator
from algorithmic_efficiency.checkpoint.store import Checkpoints
from algorithmic_efficiency.data.prefetch import Workers
from algorithmic_efficiency.data.streams import InputQueue
from algorithmic_efficiency.distributed.signals import Interrupted, StopRequest
from algorithmic_efficiency.errors import DivergedError, InputError
from algorithmic_efficiency.loading import submission
from algorithmic_efficiency.results import summary as summaries
from algorithmic_efficiency.results.summary import Status, Summary
from algorithmic_efficiency.rules import search_space, seeds
from algorithmic_efficiency.rules.seeds import Purpose
from algorithmic_efficiency.training import costs, hooks, log_repair, loop, out_of_memory, pace
from algorithmic_efficiency.training.clock import Clock
from algorithmic_efficiency.training.context import RunContext
from algorithmic_efficiency.training.diagnostics import Diagnostics
from algorithmic_efficiency.training.display import TrialDisplay
from algorithmic_efficiency.training.machine_load import LoadMeter
from algorithmic_efficiency.training.monitor import HungError, Monitor
from algorithmic_efficiency.training.overrides import OverrideCheck
from algorithmic_efficiency.training.progress import Progress
from algorithmic_efficiency.training.records import TrialRecords
from algorithmic_efficiency.training.schedule import Schedule
from algorithmic_efficiency.training.submission_calls import SubmissionCalls, TrainingState

_log = logging.getLogger(__name__)


class Trial:
    def __init__(
        self, context: RunContext, summary: Summary, folder: Path, stop: StopRequest
    ) -> None:
        """Makes the model and the optimizer state from the trial's seed. Touches no file."""
        self._context, self._summary, self._folder, self._stop = context, summary, folder, stop
        backend = self._backend = context.backend
        keep_all = context.config.save_intermediate_checkpoints
        self._checkpoints = Checkpoints(folder, backend, keep_all=keep_all)
        self._progress, self._has_warned_of_pace = Progress(), False
        self._peak_memory = costs.PeakMemory(backend)
        self.records = TrialRecords(context, summary, folder)

        seed, point = summary.seed, summary.point or {}
        is_self_tuned = context.config.tuning_ruleset == "self"
        hyperparameters = search_space.as_hyperparameters(summary.point, self_tuning=is_self_tuned)
        self._overrides = OverrideCheck(hyperparameters, context.config.overrides)
        self._hyperparameters = self._overrides.hyperparameters
        self._workload = context.workload_class(context.pipeline, context.rules.goal, backend)
        self._observer = backend.make_observer(self._workload)
        params, model_state = hooks.wrap("init_model_fn", self._workload.init_model_fn)(
            seeds.key(seed, Purpose.MODEL, backend.key_dtype),
            point.get("dropout_rate"),
            point.get("aux_dropout_rate", context.rules.version.aux_dropout_rate),
        )
        # The same on every rank, so that the ranks' optimizers start alike.
        generators_seed = seeds.derive_seed(seed, Purpose.GLOBAL_GENERATORS)
        random.seed(generators_seed)
        np.random.seed(generators_seed)
        backend.seed(generators_seed)
        initialize = hooks.wrap("init_optimizer_state", context.submission.init_optimizer_state)
        key = seeds.key(seed, Purpose.OPTIMIZER, backend.key_dtype)
        backend.wait_for_device()
        start = time.perf_counter()
        with self._observer.active():
            state = initialize(self._workload, params, model_state, self._hyperparameters, key)
        backend.wait_for_device()
        if not summary.launches:
            summary.init_optimizer_state_s = time.perf_counter() - start
        backend.release_replicas(params)
        self._state = TrainingState(state, params, model_state)
        # From here on each rank draws dropout masks of its own.
        backend.seed(seeds.derive_seed(generators_seed, backend.topology.rank))

    def run(self) -> None:
        """Trains from the newest checkpoint, if any. The summary is written however this ends."""
        if self._context.config.save_checkpoints:
            self._checkpoints.note_start(self._checkpoint_state(), submission.PACKAGE)
        rows_to_keep = self._restore() if self._summary.launches else {}
        with (
            self.records.recording(self._workload, self._progress, rows_to_keep),
            self._training_batches() as queue,
            self._observer.active(),
        ):
            self._train(queue)
            self.records.finish(self._final_status())
        for doubt in self._summary.clock_warnings:
            _log.warning("%s Its seconds are not reliable.", doubt)

    def _restore(self) -> dict[str, int]:
        """Loads the newest checkpoint, and returns how many rows each log had at that time."""
        saved = self._checkpoints.restore(self._checkpoint_state(), submission.PACKAGE)
        if saved is None:
            _log.warning("%s has no checkpoint. The trial starts again.", self._folder)
            return {}
        self._state = TrainingState(saved["optimizer_state"], saved["params"], saved["model_state"])
        random.setstate(saved["generators"][0])
        np.random.set_state(saved["generators"][1])
        self._backend.set_generator_state(saved["generators"][2])
        self._progress = Progress.from_checkpoint(saved["progress"])
        self._backend.on_first_rank(
            lambda: log_repair.check_checkpoint(self._folder, self._summary, self._progress.rows)
        )
        _log.info("Resuming after step %d.", self._progress.global_step)
        return saved["log_rows"]

    def _checkpoint_state(self) -> dict[str, Any]:
        """Returns what a checkpoint holds. The parameters come first: the rest refers to them."""
        return {
            "params": self._state.params,
            "model_state": self._state.model_state,
            "optimizer_state": self._state.optimizer_state,
            "generators": (
                random.getstate(),
                np.random.get_state(legacy=False),
                self._backend.generator_state(),
            ),
            "progress": dataclasses.asdict(self._progress),
            "log_rows": self.records.sync_logs(),
        }

    @contextlib.contextmanager
    def _training_batches(self) -> Iterator[InputQueue]:
        """Yields the stream of batches from where the trial stands, and then ends its threads."""
        context, pipeline = self._context, self._workload.pipeline
        workers, is_costly = context.input_workers(), pipeline.has_costly_examples
        pipeline.workers = Workers(workers if is_costly else 0)
        pipeline.batch_size = context.batch_size
        queue = InputQueue(
            context.pipeline,
            seed=seeds.derive_seed(self._summary.seed, Purpose.DATA),
            batch_size=context.batch_size,
            sharding=self._backend.training_sharding,
            place=self._workload.place,
            place_ahead=self._backend.place_ahead,
            position=self._progress.data_position,
            # A second batch keeps the workers busy while the first is being finished.
            workers=min(workers, 2 if is_costly else 1),
        )
        try:
            yield queue
        finally:
            queue.close()
            pipeline.workers.close()
            pipeline.workers = Workers()

    def _train(self, queue: InputQueue) -> None:
        """Connects the loop to this trial's data, evaluation, logs and checkpoints, and runs it."""
        context, backend, config = self._context, self._backend, self._context.config
        workload, state, progress = self._workload, self._state, self._progress
        schedule = Schedule(config, context.rules, progress, self._read_fastest_sibling)
        schedule.reopen()
        evaluator = Evaluator(
            workload,
            batch_size=context.eval_batch_size,
            splits=config.eval_splits,
            seed=seeds.derive_seed(self._summary.seed, Purpose.EVAL_SAMPLE),
            workers=config.pytorch_eval_num_workers or min(workload.pipeline.workers.count, 1),
            before_batch=hooks.wrap(
                "evaluation_batch", lambda: self._stop.raise_if_asked(backend.gather)
            ),
        )
        display = TrialDisplay(context.rules, progress, self.records, self._observer)

        is_fresh = progress.global_step == 0

        def evaluate() -> dict[str, float]:
            self._overrides.finish(has_seen_first_step=is_fresh)
            workload.check_can_evaluate(state.params)
            return evaluator(state.params, state.model_state)

        def log(metrics: dict[str, float]) -> None:
            row = progress.add_evaluation(metrics, context.rules.goal, self.records.launch)
            self.records.add_evaluation(row)
            display.show_evaluation()
            self._warn_of_pace()

        def save() -> None:
            self._overrides.finish(has_seen_first_step=is_fresh)
            self.records.note_new_dependencies()
            progress.data_position = queue.position
            if config.save_checkpoints:
                self._checkpoints.save(progress.global_step, self._checkpoint_state())

        with backend.trace(self._folder) if config.capture_jax_trace else contextlib.nullcontext():
            load = LoadMeter(context.older_threads | self.records.logging_threads)
            clock = Clock(progress, backend, queue, load)
            monitor = Monitor(
                clock,
                progress,
                context.rules.budget,
                timeout_s=config.hang_timeout,
                is_only_rank=backend.topology.world_size == 1,
                record_hang=self.records.finish_hung,
            )
            calls = SubmissionCalls(
                context.submission,
                workload,
                self._hyperparameters,
                state,
                queue=queue,
                progress=progress,
                clock=clock,
                seed=self._summary.seed,
            )
            diagnostics = Diagnostics(
                *(config.diagnostics_every, self._observer, state, progress),
                clock=clock,
                backend=backend,
                log=self.records.add_diagnostics,
                may_swap_weights=context.submission.prepare_for_eval is not None,
            )
            earlier_s, ranks_are_together = progress.totals.submission, False
            try:
                with (
                    out_of_memory.explained(context, progress, evaluator.shard_size),
                    display.showing(f"trial {self._summary.trial}", clock),
                    monitor.watching(),
                ):
                    hooks.wrap("loop", loop.train)(
                        *(calls, progress, schedule, clock, backend, self._stop),
                        diagnostics=diagnostics,
                        evaluate=hooks.wrap("evaluation", evaluate),
                        log=hooks.wrap("logging", log),
                        save=hooks.wrap("checkpoint", save),
                    )
                ranks_are_together = True
            except DivergedError as error:
                _log.warning("Diverged after step %d: %s", progress.global_step, error)
                clock.switch("logging")
                progress.end_reason = "diverged"
            except HungError:
                progress.end_reason = "hung"
            except Interrupted:
                clock.switch("logging")
                save()
                raise
            except Exception as error:
                if not self._is_due_to_divergence(error):
                    raise
                _log.warning("Diverged after step %d: %r", progress.global_step, error)
                clock.switch("logging")
                progress.end_reason = "diverged"
            finally:
                clock.charge()
                own = self._measure_costs(diagnostics.timed_from_s)
                ranks = backend.gather(own) if ranks_are_together else [own]
                costs.add_to_summary(self._summary, ranks, earlier_s)

    def _warn_of_pace(self) -> None:
        if not self._has_warned_of_pace:
            rows, hardware = self._progress.rows, self._backend.describe()
            if warning := pace.describe_shortfall(self._context.rules, rows, hardware):
                _log.warning("%s", warning)
                self._has_warned_of_pace = True

    def _measure_costs(self, timed_from_s: float | None) -> costs.Costs:
        state, observer = self._state, self._observer
        model = state.params, state.model_state, observer.parked_weights(state.optimizer_state)
        is_timed = timed_from_s is not None
        return costs.Costs(
            peak_memory_bytes=self._peak_memory.read(),
            optimizer_state_bytes=costs.state_bytes(
                state.optimizer_state, self._backend, model=model, ignored=[self._workload]
            ),
            optimizer_s=observer.take_optimizer_seconds() if is_timed else None,
            timed_s=self._progress.totals.submission - (timed_from_s or 0),
        )

    def _is_due_to_divergence(self, error: Exception) -> bool:
        """Returns whether a run of fixed length has crashed on numbers that are not finite.

        Many optimizers do, in a matrix decomposition. With several ranks, the others are not told.
        """
        return (
            self._context.config.steps is not None
            and not isinstance(error, InputError | OSError | MemoryError)
            and self._backend.topology.world_size == 1
            and self._backend.has_overflowed(self._state.params)
        )

    def _read_fastest_sibling(self) -> tuple[float, float]:
        return self._backend.on_first_rank(lambda: summaries.fastest_of_others(self._folder))

    def _final_status(self) -> Status:
        progress, rules, backend = self._progress, self._context.rules, self._backend
        if progress.first_hit(rules.goal, rules.budget):
            return "reached"
        if progress.end_reason == "hung":
            return "missed"
        if (
            progress.end_reason == "diverged"
            or progress.has_diverged
            or not all(backend.gather(backend.all_finite(self._state.params)))
        ):
            return "diverged"
        if progress.end_reason == "beaten":
            return "beaten"
        config, is_cut_off = self._context.config, progress.end_reason == "max_global_steps"
        if rules.goal.validation_target is None or config.skip_evals:
            return "unfinished" if config.steps and is_cut_off else "finished"
        return "unfinished" if is_cut_off else "missed"
