"""What a person sees of a run: its progress, and the table at its end."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from algorithmic_efficiency.backends.observer import StepObserver
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.results import eval_log, layout
from algorithmic_efficiency.results.summary import Summary
from algorithmic_efficiency.rules import seeds
from algorithmic_efficiency.rules.search_space import SearchSpace
from algorithmic_efficiency.training.clock import Clock
from algorithmic_efficiency.training.context import RunContext
from algorithmic_efficiency.training.progress import Progress
from algorithmic_efficiency.training.records import TrialRecords
from algorithmic_efficiency.training.resolved_rules import ResolvedRules

_BAR_PERIOD_S = 0.25
_LINE_PERIOD_S = 60
_SHORT_NAMES = {"mean_average_precision": "mAP"}

_log = logging.getLogger(__name__)


class TrialDisplay:
    """Shows a bar on a terminal, and elsewhere a line for each evaluation and each minute.

    A thread draws it, so that the timed loop does not have to.
    """

    def __init__(
        self,
        rules: ResolvedRules,
        progress: Progress,
        records: TrialRecords,
        observer: StepObserver,
    ) -> None:
        self._observer = observer
        self._rules, self._progress, self._records = rules, progress, records
        self._title = ""
        self._bar: Any = None

    @contextlib.contextmanager
    def showing(self, title: str, clock: Clock) -> Iterator[None]:
        """Shows the progress while the block runs, unless this rank is quiet."""
        if terminal.is_quiet():
            yield
            return
        self._title, self._clock = title, clock
        done = threading.Event()

        def redraw() -> None:
            while not done.wait(_LINE_PERIOD_S if self._bar is None else _BAR_PERIOD_S):
                self._draw()

        with contextlib.ExitStack() as stack:
            if sys.stderr.isatty():
                from tqdm.contrib.logging import tqdm_logging_redirect

                shape = "{percentage:3.0f}%|{bar:10}| {desc}"
                bar = tqdm_logging_redirect(total=1, bar_format=shape, dynamic_ncols=True)
                self._bar = stack.enter_context(bar)
            thread = threading.Thread(target=redraw, name="progress", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(done.set)
            yield
            if self._bar is not None:
                self._draw()

    def show_evaluation(self) -> None:
        self._observer.update_loss()
        if self._title and self._bar is None:
            self._draw()

    def _draw(self) -> None:
        progress, budget, goal = self._progress, self._rules.budget, self._rules.goal
        if budget.counts_steps:
            steps = progress.global_step if self._rules.counts_updates else progress.counted_steps
            spent, limit, unit = float(steps), budget.steps, "steps"
        else:
            spent, limit, unit = self._clock.submission_s(), budget.seconds, "s"
        parts = [f"step {progress.global_step}"]
        # Where the step cannot be seen into, the newest loss in the log stands in.
        loss = self._records.latest_loss if self._observer.loss is None else self._observer.loss
        if loss is not None:
            parts.append(f"loss {loss:.4g}")
        if latest := progress.last_row:
            target = "" if goal.validation_target is None else f" / {goal.validation_target:g}"
            # Plain "loss" is the training loss, beside it.
            name = (_SHORT_NAMES | {"loss": "validation loss"}).get(goal.metric, goal.metric)
            parts.append(f"{name} {latest[f'validation/{goal.metric}']:.4f}{target}")
        parts.append(f"{max(limit - spent, 0):.0f} {unit} left")
        if self._bar is None:
            _log.info("%s: %s", self._title, ", ".join(parts))
        else:
            self._bar.n = min(spent / limit, 1)
            self._bar.set_description_str(", ".join(parts))


def describe_run(context: RunContext, space: SearchSpace | None) -> str:
    """Returns the lines with which a run begins."""
    config, rules, goal = context.config, context.rules, context.rules.goal
    seconds = round(rules.budget.seconds, 3)
    budget = f"{rules.budget.steps} steps" if goal.budget_steps else f"{seconds} s"
    target = f"validation {goal.metric} {goal.validation_target}"
    if goal.validation_target is None:
        target = "none (--validation_target sets one)"
    tuning = "self-tuning" if config.tuning_ruleset == "self" else "external tuning"
    count = context.backend.micro_batches
    parts = f" in {count} micro-batches" if count > 1 else ""
    lines = [
        f"{config.submission_path} on {rules.spec.name}: {config.framework} on "
        f"{context.backend.device_count} x {context.backend.device_type}, batch size "
        f"{context.batch_size}{parts}, {tuning}, version {rules.version.name}",
        f"Training for {budget}." if config.steps else f"Target: {target}. Budget: {budget}.",
    ]
    if space is not None:
        lines.append(f"Search space: {space.origin}")
    if context.unofficial_reason:
        lines.append(f"This run is unofficial: {context.unofficial_reason}.")
    return "\n".join(map(terminal.plain, lines))


def describe_trial(summary: Summary) -> str:
    """Returns the line with which a trial begins. It names the flag that would repeat its seed."""
    is_derived = summary.seed == seeds.of_trial(summary.rng_seed, summary.trial)
    flag = f"--rng_seed={summary.rng_seed}" if is_derived else f"--trial_seed={summary.seed}"
    return f"Trial {summary.trial}, from {flag}."


def describe_point(point: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in point.items()
    )


def describe_results(context: RunContext, summaries: Sequence[Summary]) -> str:
    """Returns the table of trials and the score, with which a run ends."""
    points = [summary.point or {} for summary in summaries]
    shared = {
        name: value
        for name, value in points[0].items()
        if len(points) > 1 and all(point.get(name) == value for point in points)
    }
    header, outcomes = (_final_values if context.config.steps else _times_to_target)(
        context, summaries
    )
    rows = [
        (
            summary.trial,
            summary.status,
            *outcome,
            describe_point({k: v for k, v in point.items() if k not in shared}) or "-",
        )
        for summary, outcome, point in zip(summaries, outcomes, points, strict=True)
    ]
    lines = [terminal.table(("trial", "status", *header, "hyperparameters"), rows)]
    if shared:
        lines.append(terminal.plain(f"In every trial: {describe_point(shared)}"))
    best = min(summaries, key=lambda summary: summary.score_s)
    cut_off = sum(summary.status == "unfinished" for summary in summaries)
    way_on = (
        f"--max_global_steps stopped {cut_off} trial(s) before the budget's end. "
        "To continue, pass --resume_last_run without it."
    )
    if context.config.steps:
        lines += [way_on] if cut_off else []
    elif best.time_to_target_s is not None:
        score = f"Score: {best.time_to_target_s:.2f} s, by trial {best.trial}."
        lines.append(f"{score} It may yet improve: {way_on}" if cut_off else score)
    elif cut_off:
        lines.append(f"Score: none yet. {way_on}")
    elif all(summary.status in ("missed", "diverged") for summary in summaries):
        lines.append("Score: inf s. No trial reached the target.")
    lines.append(terminal.plain(f"Logs: {context.folder}"))
    return "\n".join(lines)


_Columns = tuple[list[str], list[list[str]]]


def _times_to_target(context: RunContext, summaries: Sequence[Summary]) -> _Columns:
    metric = context.rules.goal.metric
    header = [f"best {_SHORT_NAMES.get(metric, metric)}", "time to target", "steps to target"]
    return header, [
        [
            _cell(summary.best_validation_value, "{:.4f}"),
            _cell(summary.time_to_target_s, "{:.2f} s"),
            _cell(summary.steps_to_target, "{}"),
        ]
        for summary in summaries
    ]


def _final_values(context: RunContext, summaries: Sequence[Summary]) -> _Columns:
    """Returns the loss and the metric of each trial's last evaluation, and what it has cost."""
    metric, finals = context.rules.goal.metric, []
    for summary in summaries:
        log = context.folder / layout.trial_name(summary.trial) / layout.EVALUATION_LOG
        columns = eval_log.read_columns(log, metric)[0] if log.exists() else {}
        finals.append({name: values[-1] for name, values in columns.items() if len(values)})
    names = [n for n in {"loss": 0, metric: 0} if any(f"validation/{n}" in f for f in finals)]
    header = [
        *("validation " + _SHORT_NAMES.get(n, n).removeprefix("validation ") for n in names),
        "steps",
        "time",
    ]
    return header, [
        [
            *(_cell(final.get(f"validation/{name}"), "{:.5g}") for name in names),
            str(summary.global_step),
            f"{summary.submission_s:.2f} s",
        ]
        for summary, final in zip(summaries, finals, strict=True)
    ]


def _cell(value: float | None, template: str) -> str:
    return "-" if value is None else template.format(value)
