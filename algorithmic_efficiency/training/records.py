"""The files that a trial writes as it runs: its summary, its settings and its logs."""

import contextlib
import dataclasses
import json
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from algorithmic_efficiency.backends.workload import BaseWorkload
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.loading import registry, workload_file
from algorithmic_efficiency.results import agreement, layout, metadata, trial_log
from algorithmic_efficiency.results.eval_log import EvalLog
from algorithmic_efficiency.results.summary import Status, Summary
from algorithmic_efficiency.results.trial_log import TrialLog
from algorithmic_efficiency.training import machine_load
from algorithmic_efficiency.training.context import RunContext
from algorithmic_efficiency.training.progress import Progress, Row


class TrialRecords:
    """Every rank makes the same calls, and only the rank that reports writes the shared files."""

    def __init__(self, context: RunContext, summary: Summary, folder: Path) -> None:
        self._context, self._summary, self._folder = context, summary, folder
        self._reports = context.backend.reports
        # How often the trial has been started before.
        self.launch = summary.launches
        self._progress = Progress()
        self._log: TrialLog | None = None
        self.logging_threads: set[threading.Thread] = set()
        self._summary_lock = threading.Lock()

    @contextlib.contextmanager
    def recording(
        self, workload: BaseWorkload, progress: Progress, rows_to_keep: Mapping[str, int]
    ) -> Iterator[None]:
        """Opens the logs, and writes the summary before the block and however it ends.

        Args:
            workload: Gets the log as its `metrics_logger`.
            progress: What the summary is made from.
            rows_to_keep: For a resumed trial, how many rows of each log its checkpoint covers.
        """
        self._progress, summary = progress, self._summary
        summary.launches, summary.status = self.launch + 1, "running"
        summary.error = summary.end_reason = None
        if workload.recorded_hyperparameters:
            recorded = json.loads(
                json.dumps(workload.recorded_hyperparameters, default=_as_json, skipkeys=True)
            )
            summary.hyperparameters = recorded | (summary.point or {})
        try:
            self._open(workload, rows_to_keep)
            yield
        except KeyboardInterrupt:
            self._update_summary("interrupted")
            raise
        except BaseException as error:
            self._update_summary("failed")
            summary.error = f"{type(error).__name__}: {error}"
            raise
        finally:
            self._close()

    def _open(self, workload: BaseWorkload, rows_to_keep: Mapping[str, int]) -> None:
        config, backend, folder = self._context.config, self._context.backend, self._folder
        settings = self._write_settings(workload) if self._reports else {}
        # summary.json has to be a trial's first file, whichever rank is quickest.
        backend.gather(None)
        if not (self._reports or config.log_all_ranks):
            return
        self._log = TrialLog(
            folder,
            launch=self.launch,
            kept_rows=rows_to_keep,
            evaluations=self._progress.rows,
            reports=self._reports,
            own_rank=backend.topology.rank if config.log_all_ranks else None,
        )
        if config.use_wandb and self._reports and self._summary.wandb_id:
            name = f"{folder.parent.name}/{folder.name}"
            before = set(threading.enumerate())
            self._log.start_wandb(self._summary.wandb_id, config.experiment_name, name, settings)
            self.logging_threads = set(threading.enumerate()) - before
        workload.attach_metrics_logger(self._log)

    def _write_settings(self, workload: BaseWorkload) -> dict[str, Any]:
        """Writes the summary, the point, the flags and the metadata, and returns them as one."""
        summary, folder, context = self._summary, self._folder, self._context
        folder.mkdir(exist_ok=True)
        if context.config.use_wandb:
            summary.wandb_id = summary.wandb_id or trial_log.choose_wandb_id(folder)
        summary.write(folder)
        self.note_new_dependencies()
        if summary.point is not None:
            json_files.write(folder / layout.HYPERPARAMETERS, summary.point)
        # A workload that was given by its path is recorded by its name, as the scorer knows it.
        flags = dataclasses.asdict(context.config) | {"workload": context.rules.spec.name}
        json_files.write(folder / layout.flags_name(self.launch), flags)
        facts = context.metadata(workload) | metadata.describe_system()
        facts |= {"rng_seed": summary.rng_seed, "trial_seed": summary.seed}
        if context.rules.spec.source_hash and not workload_file.is_held(context.config.workload):
            facts["workload_path"] = registry.absolute_workload(context.config.workload)
        json_files.write(folder / layout.metadata_name(self.launch), facts)
        return {**flags, **facts, **(summary.hyperparameters or {})}

    def note_new_dependencies(self) -> None:
        """Records the code that the trial has come to since the last call, before a checkpoint."""
        if self._reports and self._context.code.update(self._summary, self._folder):
            with self._summary_lock:
                self._summary.write(self._folder)

    def add_evaluation(self, row: Row) -> None:
        if self._log is not None:
            self._log.append_evaluation(row)

    def add_diagnostics(self, row: Row, global_step: int) -> None:
        if self._log is not None:
            self._log.append_scalar_metrics(row, global_step)

    @property
    def latest_loss(self) -> float | None:
        return None if self._log is None else self._log.latest_loss

    def sync_logs(self) -> dict[str, int]:
        """Puts the logs safely on disk, and returns how many rows each has."""
        return {} if self._log is None else self._log.sync()

    def finish(self, status: Status) -> None:
        """Records a trial that has ended by the rules, with the official closing row."""
        self.note_new_dependencies()
        self._update_summary(status)
        self._summary.end_reason = self._progress.end_reason
        if self._log is not None:
            closing = {"score": self._summary.submission_s}
            self._log.append_scalar_metrics(closing, self._summary.global_step, self.launch)

    def finish_hung(self) -> None:
        """Records, from another thread, a trial that is stuck in a call of its submission."""
        self._progress.end_reason = "hung"
        rules = self._context.rules
        with self._summary_lock:
            self._update_summary(
                "reached" if self._progress.first_hit(rules.goal, rules.budget) else "missed"
            )
            self._summary.end_reason = "hung"
            if self._reports:
                self._summary.write(self._folder)

    def fail(self, message: str) -> None:
        """Records another rank's failure, from another thread, just before the process ends."""
        # Never released: the main thread must not replace the cause by what followed from it.
        self._summary_lock.acquire()
        if self._reports and self._summary.end_reason is None and self._log is not None:
            self._update_summary("failed")
            dataclasses.replace(self._summary, error=message).write(self._folder)

    def _close(self) -> None:
        if self._log is None:
            return
        if self._reports:
            with self._summary_lock:
                self._summary.write(self._folder)
        self._log.close(failed=self._summary.status == "failed")

    def _update_summary(self, status: Status) -> None:
        summary, progress, rules = self._summary, self._progress, self._context.rules
        hit = progress.first_hit(rules.goal, rules.budget) or {}
        summary.status, summary.global_step = status, progress.global_step
        summary.best_validation_value = progress.best_validation_value(rules.goal)
        summary.time_to_target_s = hit.get("score")
        summary.steps_to_target = hit.get("counted_steps")
        log = EvalLog.of_rows(progress.rows, rules.goal.metric)
        summary.evaluation_count = len(log.values)
        summary.evaluation_checksum = agreement.checksum(log)
        summary.submission_s = progress.totals.submission
        summary.input_wait_s = progress.totals.input_wait
        summary.evaluation_s = progress.totals.evaluation
        summary.logging_s = progress.totals.logging
        summary.submission_cpu_s = progress.totals.submission_cpu
        summary.clock_warnings = machine_load.doubts_about(progress.totals)


def _as_json(value: Any) -> Any:
    """Returns a NumPy or framework number as a plain one, and anything else as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
