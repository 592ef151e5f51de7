"""What a person sees of a run: its progress, and the table at its end."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.results.summary import Summary
from algorithmic_efficiency.results.trial_log import TrialLog
from algorithmic_efficiency.training.clock import Clock
from algorithmic_efficiency.training.context import Plan
from algorithmic_efficiency.training.loop import Progress

_BAR_PERIOD_S = 0.25
_LINE_PERIOD_S = 60
_SHORT_NAMES = {"mean_average_precision": "mAP"}

_log = logging.getLogger(__name__)


class TrialDisplay:
    """A bar on a terminal, and otherwise a line for each evaluation and each minute.

    A thread draws it, so that the timed loop does not have to.
    """

    def __init__(self, plan: Plan, progress: Progress, clock: Clock, log: TrialLog | None) -> None:
        self._conditions, self._progress, self._clock = plan.conditions, progress, clock
        self._log = log
        self._title = ""
        self._bar: Any = None

    @contextlib.contextmanager
    def showing(self, title: str) -> Iterator[None]:
        self._title = title
        done = threading.Event()

        def redraw() -> None:
            while not done.wait(_LINE_PERIOD_S if self._bar is None else _BAR_PERIOD_S):
                self._draw()

        with contextlib.ExitStack() as stack:
            if sys.stderr.isatty():
                from tqdm.contrib.logging import tqdm_logging_redirect

                layout = "{percentage:3.0f}%|{bar:10}| {desc}"
                bar = tqdm_logging_redirect(total=1, bar_format=layout, dynamic_ncols=True)
                self._bar = stack.enter_context(bar)
            thread = threading.Thread(target=redraw, name="progress", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(done.set)
            yield
            if self._bar is not None:
                self._draw()

    def evaluated(self) -> None:
        if self._title and self._bar is None:
            self._draw()

    def _draw(self) -> None:
        progress, conditions, goal = self._progress, self._conditions, self._conditions.goal
        if goal.budget_steps:
            spent, budget, unit = float(progress.counted_steps), conditions.budget_steps, "steps"
        else:
            spent, budget, unit = self._clock.submission_s(), conditions.budget_s, "s"
        latest = progress.eval_results[-1][1] if progress.eval_results else {}
        parts = [f"step {progress.global_step}"]
        if self._log is not None and self._log.latest_loss is not None:
            parts.append(f"loss {self._log.latest_loss:.4g}")
        if latest:
            target = "" if goal.validation_target is None else f" / {goal.validation_target:g}"
            name = _SHORT_NAMES.get(goal.metric, goal.metric)
            parts.append(f"{name} {latest[f'validation/{goal.metric}']:.4f}{target}")
        parts.append(f"{max(budget - spent, 0):.0f} {unit} left")
        if self._bar is None:
            _log.info("%s: %s", self._title, ", ".join(parts))
        else:
            self._bar.n = min(spent / budget, 1)
            self._bar.set_description_str(", ".join(parts))


def describe_run(plan: Plan) -> str:
    config, conditions, goal = plan.config, plan.conditions, plan.conditions.goal
    budget = f"{conditions.budget_steps} steps" if goal.budget_steps else f"{conditions.budget_s} s"
    target = f"validation {goal.metric} {goal.validation_target}"
    if goal.validation_target is None:
        target = "none (--validation_target sets one)"
    lines = [
        f"{config.submission_path} on {config.workload}: {config.framework} on "
        f"{plan.backend.device_count} x {plan.backend.device_type}, batch size "
        f"{plan.batch_size}, {config.tuning_ruleset} tuning, version {conditions.version.name}",
        f"Target: {target}. Budget: {budget}.",
    ]
    if plan.unofficial_reason:
        lines.append(f"This run is unofficial: {plan.unofficial_reason}.")
    return "\n".join(map(terminal.plain, lines))


def describe_point(point: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in point.items()
    )


def describe_results(plan: Plan, summaries: Sequence[Summary]) -> str:
    points = [summary.hyperparameters or {} for summary in summaries]
    shared = {
        name: value
        for name, value in points[0].items()
        if len(points) > 1 and all(point.get(name) == value for point in points)
    }
    metric = plan.conditions.goal.metric
    header = ("trial", "status", f"best {_SHORT_NAMES.get(metric, metric)}", "time to target")
    rows = [
        (
            summary.trial,
            summary.status,
            _cell(summary.best_validation_value, "{:.4f}"),
            _cell(summary.time_to_target_s, "{:.2f} s"),
            _cell(summary.steps_to_target, "{}"),
            describe_point({k: v for k, v in point.items() if k not in shared}) or "-",
        )
        for summary, point in zip(summaries, points, strict=True)
    ]
    lines = [terminal.table((*header, "steps to target", "hyperparameters"), rows)]
    if shared:
        lines.append(terminal.plain(f"In every trial: {describe_point(shared)}"))
    best = min(summaries, key=lambda summary: summary.score_s)
    if best.time_to_target_s is not None:
        lines.append(f"Score: {best.time_to_target_s:.2f} s, by trial {best.trial}.")
    elif all(summary.status in ("missed", "diverged") for summary in summaries):
        lines.append("Score: inf s. No trial reached the target.")
    lines.append(terminal.plain(f"Logs: {plan.config.workload_folder}"))
    return "\n".join(lines)


def _cell(value: float | None, layout: str) -> str:
    return "-" if value is None else layout.format(value)
