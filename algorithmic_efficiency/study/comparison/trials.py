"""Running the trials that several searches ask for, round by round, and reading how they did."""

import logging
import math
from collections.abc import Generator, Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from algorithmic_efficiency.config.compare import CompareConfig
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.results import eval_log, layout
from algorithmic_efficiency.results.summary import Summary
from algorithmic_efficiency.study.metric import Metric, not_logged
from algorithmic_efficiency.study.runner import StudyRunner
from algorithmic_efficiency.study.statuses import Statuses
from algorithmic_efficiency.study.store import StudyRecord, StudyStore
from algorithmic_efficiency.study.sweep_plan import Request, SweepPlanner

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """How one trial has ended."""

    folder: Path
    # None if it has crashed before it began.
    summary: Summary | None
    # The columns of its evaluations.
    log: Mapping[str, np.ndarray]
    # The cause of a crash or a hang.
    error: str | None
    output: Path

    def final(self, metric: Metric) -> float | None:
        """Returns the metric at the end, or None if the trial has diverged or crashed."""
        if self.error or not self.summary or self.summary.status != "finished":
            return None
        if metric.column not in self.log:
            raise not_logged(metric, self.summary.identity["workload"], list(self.log))
        value = float(self.log[metric.column][-1])
        return value if math.isfinite(value) else None


# Yields requests, and is sent each one's outcome on each of its seeds.
Job: TypeAlias = Generator[list[Request], list[list[Outcome]], T]


class NotFinishedError(Exception):
    """Trials are still in Slurm's queue, or have been stopped from outside."""

    def __init__(self, statuses: Statuses) -> None:
        self.statuses = statuses


class Rounds:
    """Runs jobs side by side. A round is a sweep of all that they want next."""

    def __init__(self, planner: SweepPlanner, config: CompareConfig, launcher: Launcher) -> None:
        self._planner, self._config, self._launcher = planner, config, launcher
        self.store = StudyStore(planner.base.folder)
        self.statuses: Statuses = {}
        self._count = 0
        self._checked: StudyRecord | None = None

    def check(self, samples: Sequence[Request], may_convert: bool) -> StudyRecord:
        """Makes a study's checks once, with a request of each submission. Call this first."""
        runner = StudyRunner(self._planner.plan(samples), self._config, self._launcher)
        self._checked = runner.check(may_convert)
        return self._checked

    def complete(self, jobs: Mapping[K, Job[T]], what: str) -> dict[K, T]:
        """Returns what each job returns. `what` describes them in the lines about progress."""
        results: dict[K, T] = {}
        answers: dict[K, list[list[Outcome]] | None] = dict.fromkeys(jobs)
        while answers:
            wanted: dict[K, list[Request]] = {}
            for key, answer in answers.items():
                try:
                    wanted[key] = next(jobs[key]) if answer is None else jobs[key].send(answer)
                except StopIteration as stop:
                    results[key] = stop.value
            requests = [request for own in wanted.values() for request in own]
            outcomes = iter(self._run(requests, what) if requests else ())
            answers = {key: [next(outcomes) for _ in own] for key, own in wanted.items()}
        return {key: results[key] for key in jobs}

    def _run(self, requests: Sequence[Request], what: str) -> list[list[Outcome]]:
        plan = self._planner.plan(requests)
        runner = StudyRunner(plan, self._config, self._launcher, is_brief=True)
        self._count += 1
        if (now := runner.statuses_if_complete()) is None:
            steps = sum(request.point.steps * len(request.seeds) for request in requests)
            _log.info(
                "Round %d, %s: %d trial(s), %s steps.",
                self._count,
                what,
                len(plan.trials),
                f"{steps:,}",
            )
            now = runner.run(self._config.wait, self._checked)
        self.statuses |= now
        if any(status.state not in ("done", "failed") for status in now.values()):
            raise NotFinishedError(now)
        return [[self._read(path) for path in plan.paths(i)] for i in range(len(requests))]

    def _read(self, path: layout.TrialPath) -> Outcome:
        status, folder = self.statuses[path], self.store.trial_folder(path)
        summary, file = status.summary, folder / layout.EVALUATION_LOG
        error = (status.detail or "crashed") if status.state == "failed" else None
        if summary and summary.end_reason == "hung":
            error = f"hung after step {summary.global_step}"
        metric = summary.identity.get("metric") if summary else None
        log = eval_log.read_columns(file, metric)[0] if file.exists() and not error else {}
        return Outcome(folder, summary, log, error, self.store.output_file(path))
