"""One trial, from its seed to its summary: set-up, resuming, and the records around the loop."""

import contextlib
import dataclasses
import logging
import math
import random
import threading
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.checkpoint.store import Checkpoints
from algorithmic_efficiency.distributed.signals import Interrupted, StopRequest
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.loading import submission
from algorithmic_efficiency.results import metadata
from algorithmic_efficiency.results.summary import Status, Summary, best_of_others
from algorithmic_efficiency.results.trial_log import TrialLog
from algorithmic_efficiency.rules import search_space, seeds
from algorithmic_efficiency.training.clock import Totals
from algorithmic_efficiency.training.context import Plan
from algorithmic_efficiency.training.display import TrialDisplay
from algorithmic_efficiency.training.loop import Loop, Progress, Training, has_diverged
from algorithmic_efficiency.training.profiler import Profiler

_log = logging.getLogger(__name__)


class Trial:
    def __init__(self, plan: Plan, summary: Summary, folder: Path) -> None:
        """Makes the model and the optimizer state, and touches no file."""
        self._plan, self._summary, self._folder = plan, summary, folder
        backend = self._backend = plan.backend
        self._seed = seeds.derive_seed(summary.rng_seed, summary.trial)
        self._profiler = Profiler(plan.config.profile, backend.wait_for_device)
        self._checkpoints = Checkpoints(
            folder, backend, keep_all=plan.config.save_intermediate_checkpoints
        )
        self._progress = Progress()
        self._log: TrialLog | None = None
        self._kept_rows: dict[str, int] = {}
        self._summary_lock = threading.Lock()

        point = summary.hyperparameters or {}
        self._hyperparameters = search_space.as_hyperparameters(summary.hyperparameters)
        self._workload = plan.workload_class(plan.pipeline, plan.conditions.goal, backend)
        params, model_state = self._profiler.timed("init_model_fn", self._workload.init_model_fn)(
            seeds.key(self._seed, seeds.Purpose.MODEL, backend.key_dtype),
            point.get("dropout_rate"),
            point.get("aux_dropout_rate", plan.conditions.version.aux_dropout_rate),
        )
        # The same on every rank, so that the ranks' optimizers start alike.
        generators_seed = seeds.derive_seed(self._seed, seeds.Purpose.GLOBAL_GENERATORS)
        random.seed(generators_seed)
        np.random.seed(generators_seed)
        backend.seed(generators_seed)
        initialise = plan.submission.init_optimizer_state
        optimizer_state = self._profiler.timed("init_optimizer_state", initialise)(
            self._workload,
            params,
            model_state,
            self._hyperparameters,
            seeds.key(self._seed, seeds.Purpose.OPTIMIZER, backend.key_dtype),
        )
        # From here on each rank draws dropout masks of its own.
        backend.seed(seeds.derive_seed(generators_seed, backend.topology.rank))
        self._training = Training(optimizer_state, params, model_state)

    def run(self, stop: StopRequest) -> None:
        """Keeps the summary up to date, however the trial ends."""
        summary, config = self._summary, self._plan.config
        if config.save_checkpoints:
            self._checkpoints.note_start(self._state(), submission.PACKAGE)
        if summary.launches:
            self._restore()
        launch = summary.launches
        summary.launches, summary.status, summary.error = launch + 1, "running", None
        summary.end_reason = None
        try:
            self._start_records(launch)
            loop = Loop(
                self._plan,
                self._workload,
                self._hyperparameters,
                self._training,
                self._progress,
                seed=self._seed,
                launch=launch,
                stop=stop,
                profiler=self._profiler,
                record=self._profiler.timed("logging", self._record),
                save=self._profiler.timed("checkpoint", self._save),
                to_beat=self._to_beat,
            )
            self._display = TrialDisplay(self._plan, self._progress, loop.clock, self._log)
            with contextlib.ExitStack() as stack:
                if self._backend.reports:
                    stack.enter_context(self._display.showing(f"trial {summary.trial}"))
                if config.capture_jax_trace:
                    stack.enter_context(self._backend.trace(self._folder))
                loop.run()
            self._summarise(self._outcome())
            summary.end_reason = self._progress.end_reason
            if self._log is not None:
                closing = {"score": summary.submission_s}
                self._log.append_scalar_metrics(closing, summary.global_step, launch)
        except (Interrupted, KeyboardInterrupt):
            self._summarise("interrupted")
            raise
        except BaseException as error:
            self._summarise("failed")
            summary.error = f"{type(error).__name__}: {error}"
            raise
        finally:
            self._finish_records(launch)

    def fail(self, message: str) -> None:
        """Records another rank's failure, from another thread, just before the process ends."""
        # Never released: the main thread must not replace the cause by what followed from it.
        self._summary_lock.acquire()
        if self._backend.reports and self._summary.end_reason is None and self._log is not None:
            self._summarise("failed")
            dataclasses.replace(self._summary, error=message).write(self._folder)

    def _start_records(self, launch: int) -> None:
        config, backend, folder = self._plan.config, self._backend, self._folder
        settings = self._write_settings(launch) if backend.reports else {}
        # summary.json is a trial's first file, whichever rank is quickest.
        backend.gather(None)
        if not (backend.reports or config.log_all_ranks):
            return
        self._log = TrialLog(
            folder,
            launch=launch,
            step=self._progress.global_step,
            kept_rows=self._kept_rows,
            reports=backend.reports,
            own_rank=backend.topology.rank if config.log_all_ranks else None,
        )
        if config.use_wandb and backend.reports:
            name = f"{folder.parent.name}/{folder.name}"
            self._log.start_wandb(config.experiment_name, name, settings)
        self._workload.attach_metrics_logger(self._log)

    def _write_settings(self, launch: int) -> dict[str, Any]:
        """Returns them all together."""
        summary, folder = self._summary, self._folder
        folder.mkdir(exist_ok=True)
        summary.write(folder)
        if summary.hyperparameters is not None:
            json_files.write(folder / "hparams.json", summary.hyperparameters)
        flags = dataclasses.asdict(self._plan.config)
        json_files.write(folder / f"flags_{launch}.json", flags)
        facts = self._plan.describe(self._workload) | metadata.describe_system()
        facts |= {"rng_seed": summary.rng_seed, "trial_seed": self._seed}
        json_files.write(folder / f"meta_data_{launch}.json", facts)
        return {**flags, **facts, **(summary.hyperparameters or {})}

    def _finish_records(self, launch: int) -> None:
        if self._log is None:
            return
        if self._backend.reports:
            with self._summary_lock:
                self._summary.write(self._folder)
        self._log.close(failed=self._summary.status == "failed")
        if self._plan.config.profile and self._backend.reports:
            report = self._profiler.report()
            (self._folder / f"profile_{launch}.txt").write_text(report + "\n")
            _log.info("Profile of trial %d:\n%s", self._summary.trial, report)

    def _to_beat(self) -> tuple[float, float]:
        if not self._plan.config.stop_when_beaten:
            return math.inf, math.inf
        return self._backend.on_first_rank(lambda: best_of_others(self._folder))

    def _record(self, row: dict[str, Any]) -> None:
        if self._log is not None:
            self._log.append_evaluation(row)
            self._display.evaluated()

    def _state(self) -> dict[str, Any]:
        """What a checkpoint holds. The parameters come first, and the rest may refer to them."""
        return {
            "params": self._training.params,
            "model_state": self._training.model_state,
            "optimizer_state": self._training.optimizer_state,
            "generators": (
                random.getstate(),
                np.random.get_state(legacy=False),
                self._backend.generator_state(),
            ),
            "progress": dataclasses.asdict(self._progress),
            "log_rows": self._log.sync() if self._log is not None else {},
        }

    def _save(self) -> None:
        if self._plan.config.save_checkpoints:
            self._checkpoints.save(self._progress.global_step, self._state())

    def _restore(self) -> None:
        state = self._checkpoints.restore(self._state(), submission.PACKAGE)
        if state is None:
            _log.warning("%s has no checkpoint. The trial starts again.", self._folder)
            return
        self._training = Training(state["optimizer_state"], state["params"], state["model_state"])
        random.setstate(state["generators"][0])
        np.random.set_state(state["generators"][1])
        self._backend.set_generator_state(state["generators"][2])
        totals = Totals(**state["progress"].pop("totals"))
        progress = self._progress = Progress(**state["progress"], totals=totals)
        self._kept_rows = state["log_rows"]
        if progress.end_reason == "beaten" and not self._plan.config.stop_when_beaten:
            progress.end_reason = None
        if progress.global_step >= (self._plan.config.max_global_steps or math.inf):
            if not progress.evaluation_pending:
                progress.end_reason = progress.end_reason or "max_global_steps"
        elif progress.end_reason == "max_global_steps":
            progress.end_reason = None
        _log.info("Resuming after step %d.", progress.global_step)

    def _outcome(self) -> Status:
        progress = self._progress
        if self._hit():
            return "reached"
        if (
            progress.end_reason == "diverged"
            or any(has_diverged(row) for _, row in progress.eval_results[-1:])
            or not all(self._backend.gather(self._backend.all_finite(self._training.params)))
        ):
            return "diverged"
        if progress.end_reason == "beaten":
            return "beaten"
        has_target = self._plan.conditions.goal.validation_target is not None
        return "missed" if has_target and not self._plan.config.skip_evals else "finished"

    def _hit(self) -> dict[str, Any] | None:
        """The first evaluation within the budget that met the validation target."""
        conditions = self._plan.conditions
        for _, row in self._progress.eval_results:
            in_budget = conditions.within_budget(row["score"], row["counted_steps"])
            if in_budget and conditions.goal.hits(row[f"validation/{conditions.goal.metric}"]):
                return row
        return None

    def _summarise(self, status: Status) -> None:
        summary, progress, goal = self._summary, self._progress, self._plan.conditions.goal
        values = [row[f"validation/{goal.metric}"] for _, row in progress.eval_results]
        best = max if goal.higher_is_better else min
        hit = self._hit() or {}
        summary.status, summary.global_step = status, progress.global_step
        summary.best_validation_value = best(filter(math.isfinite, values), default=None)
        summary.time_to_target_s = hit.get("score")
        summary.steps_to_target = hit.get("counted_steps")
        summary.submission_s = progress.totals.submission
        summary.input_wait_s = progress.totals.input_wait
        summary.evaluation_s = progress.totals.evaluation
        summary.logging_s = progress.totals.logging
