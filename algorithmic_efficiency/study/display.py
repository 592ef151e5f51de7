"""What a person sees of a study: its plan, its progress and its status."""

import collections
import math
from collections.abc import Iterable

from algorithmic_efficiency.config import values
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.results.layout import TrialPath
from algorithmic_efficiency.study.plan import StudyPlan
from algorithmic_efficiency.study.statuses import Statuses
from algorithmic_efficiency.study.store import State, StudyStore, TrialStatus
from algorithmic_efficiency.study.sweep_plan import SweepPlan

_STATES: tuple[State, ...] = ("done", "running", "queued", "waiting", "failed")


def describe_plan(
    plan: StudyPlan, remaining: Iterable[TrialPath], ranks: int, at_once: int | None
) -> str:
    """Returns the plan, with the cost if every remaining trial uses its whole budget."""
    shared = plan.shared
    left = collections.Counter(path.workload for path in remaining)
    each = plan.num_studies * sum(competitor.trials_per_study for competitor in plan.competitors)
    rows, seconds, steps = [], 0.0, 0.0
    for rules in plan.workloads.values():
        goal, budget, count = rules.goal, rules.budget, left[rules.spec.name]
        if budget.counts_steps:
            most = min(budget.steps, shared.max_global_steps or math.inf)
            steps += count * most
            costs = f"{most:,} steps", f"{count * most:,} steps"
        else:
            seconds += count * budget.seconds
            costs = _duration(budget.seconds), _duration(count * budget.seconds)
        target = f"{goal.metric} {goal.validation_target:g}"
        rows.append((rules.spec.name, target, each, count, *costs))
    tuning = "self-tuning" if shared.tuning_ruleset == "self" else "external tuning"
    lines = [
        terminal.plain(
            f"{', '.join(competitor.name for competitor in plan.competitors)}: "
            f"{shared.framework}, {tuning}, version {shared.benchmark_version}, "
            f"{plan.num_studies} {'study' if plan.num_studies == 1 else 'studies'}"
        ),
        *(
            terminal.plain(f"Search space of {competitor.name}: {competitor.search_space_origin}")
            for competitor in plan.competitors
            if competitor.search_space_origin
        ),
        terminal.table(("workload", "target", "trials", "to run", "budget", "worst case"), rows),
    ]
    totals = [f"{steps:,.0f} steps"] if steps or not seconds else []
    if seconds:
        totals.append(f"{_duration(seconds)} ({_duration(seconds * ranks)} of one device)")
    lines.append(
        f"{left.total()} of {each * len(rows)} trials to run, each on {ranks} device(s), "
        f"{_how_many(at_once)}. "
        f"Worst case: {' and '.join(totals)}, plus start-up and evaluations."
    )
    return "\n".join(lines)


def describe_sweep(
    plan: SweepPlan, remaining: Iterable[TrialPath], ranks: int, at_once: int | None
) -> str:
    """Returns how many trials each submission has on each workload, and what remains of them."""
    groups = collections.defaultdict(list)
    for path in plan.trials:
        groups[path.submission, path.workload].append(path)
    steps_left = {path: plan.trials[path].config.steps or 0 for path in remaining}
    rows = [
        (*names, len({p.trial for p in paths}), len(paths), len(steps_left.keys() & paths))
        for names, paths in groups.items()
    ]
    origins = [
        terminal.plain(f"What is not set for {c.name} is from the first point of {origin}.")
        for c in plan.competitors
        if (origin := c.search_space_origin)
    ]
    total = (
        f"{len(steps_left)} of {len(plan.trials)} trials to run in {plan.shared.framework}, "
        f"each on {ranks} device(s), {_how_many(at_once)}: "
        f"{sum(steps_left.values()):,} steps in all."
    )
    table = terminal.table(("submission", "workload", "points", "trials", "to run"), rows)
    return "\n".join([table, *origins, total])


def describe_change(path: TrialPath, statuses: Statuses, plan: StudyPlan) -> str:
    """Returns the line that announces one trial's new status."""
    point = plan.grid_values.get(path) if isinstance(plan, SweepPlan) else None
    where = f" ({', '.join(values.as_assignments(point, '--grid'))})" if point else ""
    outcome = _outcome(statuses[path])
    return terminal.plain(f"[{_counts(statuses.values())}] {path}{where}: {outcome}")


def describe_status(statuses: Statuses, store: StudyStore) -> str:
    """Returns a row for each submission and workload, and the trials that run or have failed."""
    groups = collections.defaultdict(list)
    for path, status in statuses.items():
        groups[path.submission, path.workload].append(status)
    has_targets = store.read().settings.get("command", "study") == "study"
    rows = [
        (
            *names,
            *([sum(map(_has_reached_target, group))] if has_targets else []),
            *(sum(status.state == state for status in group) for state in _STATES),
        )
        for names, group in sorted(groups.items())
    ]
    header = ("submission", "workload", *(["reached"] if has_targets else []), *_STATES)
    lines = [terminal.table(header, rows)]
    lines.append(f"{len(statuses)} trials: {_counts(statuses.values())}.")
    if cut_off := sum(map(_is_cut_off, statuses.values())):
        lines.append(f"Of those done, {cut_off} unfinished: --max_global_steps stopped them.")
    lines += _details(statuses, store, "running") + _details(statuses, store, "failed")
    return "\n".join(lines)


def describe_unfinished(statuses: Statuses, store: StudyStore) -> list[str]:
    """Returns a message about the trials that failed, and one about those that were stopped."""
    states = [status.state for status in statuses.values()]
    messages = []
    if failed := states.count("failed"):
        heading = f"{failed} trial(s) failed. Add --retry_failed to run them again."
        messages.append("\n".join([heading, *_details(statuses, store, "failed")]))
    if stopped := len(states) - failed - states.count("done"):
        messages.append(f"{stopped} trial(s) were stopped. The same command continues them.")
    return messages


def _details(statuses: Statuses, store: StudyStore, state: State) -> list[str]:
    return [
        terminal.plain(line)
        for path, status in statuses.items()
        if status.state == state
        for line in (f"{path}: {_outcome(status)}", f"  output: {store.output_file(path)}")
    ]


def _has_reached_target(status: TrialStatus) -> bool:
    summary = status.summary
    return status.state == "done" and summary is not None and summary.status == "reached"


def _is_cut_off(status: TrialStatus) -> bool:
    summary = status.summary
    return status.state == "done" and summary is not None and summary.status == "unfinished"


def _outcome(status: TrialStatus) -> str:
    summary = status.summary
    if status.state != "done" or summary is None:
        return f"{status.state}{f' ({status.detail})' if status.detail else ''}"
    if summary.time_to_target_s is not None:
        return f"reached in {summary.time_to_target_s:.1f} s, {summary.steps_to_target} steps"
    best = summary.best_validation_value
    if summary.status == "unfinished":
        return f"unfinished, since --max_global_steps stopped it at step {summary.global_step}"
    if summary.identity.get("steps") and summary.end_reason != "hung":
        return f"{summary.status} after {summary.global_step} steps, {summary.submission_s:.1f} s"
    if summary.end_reason == "hung":
        return f"{summary.status}, since it hung after step {summary.global_step}"
    return summary.status + ("" if best is None else f", best {best:.4g}")


def _counts(statuses: Iterable[TrialStatus]) -> str:
    counts = collections.Counter(status.state for status in statuses)
    return ", ".join(f"{counts[s]} {s}" for s in _STATES if counts[s] or s == "done")


def _how_many(at_once: int | None) -> str:
    return f"{at_once} at a time" if at_once else "as Slurm allows"


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds / 60:.1f} min"
