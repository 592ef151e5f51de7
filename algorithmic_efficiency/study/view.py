"""What a person sees of a study: its plan, its progress and its status."""

import collections
import logging
import math
from collections.abc import Iterable, Mapping

from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.study.books import Books, Standing
from algorithmic_efficiency.study.design import Design, Job

_STATES = ("done", "running", "queued", "waiting", "failed")

_log = logging.getLogger(__name__)


def plan(design: Design, remaining: Iterable[Job], ranks: int, at_once: int | None) -> str:
    """The cost is that of every remaining trial using its whole budget."""
    template = design.template
    left = collections.Counter(job.config.workload for job in remaining)
    each = design.studies * sum(map(design.trials, design.entries))
    rows, seconds, steps = [], 0.0, 0.0
    for workload, conditions in design.workloads.items():
        goal, count = conditions.goal, left[workload]
        cap = template.max_global_steps or math.inf
        if goal.budget_steps:
            budget = min(conditions.budget_steps, cap)
            steps += count * budget
            costs = f"{budget:,} steps", f"{count * budget:,} steps"
        else:
            seconds += count * conditions.budget_s
            costs = _hours(conditions.budget_s), _hours(count * conditions.budget_s)
        target = f"{goal.metric} {goal.validation_target:g}"
        rows.append((conditions.spec.name, target, each, count, *costs))
    lines = [
        terminal.plain(
            f"{', '.join(entry.name for entry in design.entries)}: {template.framework}, "
            f"{template.tuning_ruleset} tuning, version {template.benchmark_version}, "
            f"{design.studies} {'study' if design.studies == 1 else 'studies'}"
        ),
        terminal.table(("workload", "target", "trials", "to run", "budget", "worst case"), rows),
    ]
    costs_of_all = [f"{steps:,.0f} steps"] if steps or not seconds else []
    if seconds:
        costs_of_all.append(f"{_hours(seconds)} ({_hours(seconds * ranks)} of one device)")
    lines.append(
        f"{left.total()} of {each * len(rows)} trials to run, each on {ranks} device(s), "
        f"{f'{at_once} at a time' if at_once else 'as Slurm allows'}. "
        f"Worst case: {' and '.join(costs_of_all)}, plus start-up and evaluations."
    )
    return "\n".join(lines)


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds / 60:.1f} min"


def _counts(standings: Iterable[Standing]) -> str:
    counts = collections.Counter(standing.state for standing in standings)
    return ", ".join(f"{counts[s]} {s}" for s in _STATES if counts[s] or s == "done")  # type: ignore[index]


def _outcome(standing: Standing) -> str:
    record = standing.summary
    if standing.state != "done" or record is None:
        return f"{standing.state}{f' ({standing.detail})' if standing.detail else ''}"
    if record.time_to_target_s is not None:
        return f"reached in {record.time_to_target_s:.1f} s, {record.steps_to_target} steps"
    best = record.best_validation_value
    return record.status + ("" if best is None else f", best {best:.4g}")


def progress(key: str, standings: Mapping[str, Standing]) -> None:
    line = f"[{_counts(standings.values())}] {key}: {_outcome(standings[key])}"
    _log.info("%s", terminal.plain(line))


def status(standings: Mapping[str, Standing], books: Books) -> str:
    """A row for each submission and workload, then a line for each trial that needs watching."""
    cells = collections.defaultdict(list)
    for key, standing in standings.items():
        submission, _, workload, _ = key.split("/")
        cells[submission, workload.rpartition("_")[0]].append(standing)
    rows = [
        (
            *names,
            sum(
                s.state == "done" and bool(s.summary and s.summary.status == "reached")
                for s in cell
            ),
            *(sum(standing.state == state for standing in cell) for state in _STATES),
        )
        for names, cell in sorted(cells.items())
    ]
    lines = [terminal.table(("submission", "workload", "reached", *_STATES), rows)]
    lines.append(f"{len(standings)} trials: {_counts(standings.values())}.")
    lines += details(standings, books, ("running", "failed"))
    return "\n".join(lines)


def details(standings: Mapping[str, Standing], books: Books, states: Iterable[str]) -> list[str]:
    return [
        terminal.plain(line)
        for state in states
        for key, standing in standings.items()
        if standing.state == state
        for line in (f"{key}: {_outcome(standing)}", f"  output: {books.log_file(key)}")
    ]
