"""Checks that no runs are missing, and that the runs can be compared with each other."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import cast

from algorithmic_efficiency import rules
from algorithmic_efficiency.results import dependencies, identity, layout

from .benchmark import RULESET_NAMES, Benchmark, has_own_budget, recorded_budget, recorded_versions
from .findings import Findings, Kind
from .times import WorkloadResult
from .trials import Pool, Trial

_Results = Mapping[tuple[str, str], WorkloadResult]


def check(
    pool: Pool, benchmark: Benchmark, results: _Results, score_on: str, findings: Findings
) -> None:
    counted = {key: result for key, result in results.items() if key[1] in benchmark.counted}
    _check_mixing(pool, benchmark, findings)
    _check_budgets(pool, benchmark, findings)
    _check_code(pool, findings)
    _check_seeds(results, findings)
    _check_outcomes(benchmark, results, findings)
    _check_clocks(results, score_on, findings)
    # A folder from inside a submission is not expected to hold what lies outside it.
    if pool.scope in ("pool", "submission", "study"):
        _check_workloads(pool, benchmark, results, findings)
    if pool.scope in ("pool", "submission"):
        _check_studies(benchmark, counted, findings)
    if pool.scope != "trial":
        _check_trials(benchmark, counted, findings)
    others = [trial for trial in pool.trials if trial.workload not in benchmark.counted]
    for item in _grouped(others, lambda trial: trial.workload):
        findings.add(Kind.UNSCORED, item)


def _grouped(trials: Iterable[Trial], describe: Callable[[Trial], str | None]) -> list[str]:
    """Returns a line for each description, with the submissions that it applies to."""
    groups: dict[str, dict[str, None]] = defaultdict(dict)
    for trial in trials:
        if description := describe(trial):
            groups[description][trial.submission] = None
    return [f"{description} ({', '.join(names)})" for description, names in groups.items()]


@functools.lru_cache(maxsize=256)
def _conflict(key: str, *values: object) -> bool:
    """Returns whether runs with these values of an identity's `key` are different experiments."""
    return identity.conflicts([cast(identity.Identity, {key: value}) for value in values], key)


def _check_mixing(pool: Pool, benchmark: Benchmark, findings: Findings) -> None:
    def other_ruleset(trial: Trial) -> str | None:
        ruleset = trial.record.ruleset
        differs = _conflict("tuning_ruleset", ruleset, benchmark.ruleset)
        return RULESET_NAMES[ruleset] if ruleset and differs else None

    def other_version(trial: Trial) -> str | None:
        fitting = recorded_versions(trial) or [
            name for name, version in rules.VERSIONS.items() if trial.workload in version.goals
        ]
        scored = benchmark.version.name
        differs = all(_conflict("benchmark_version", name, scored) for name in fitting)
        return " or ".join(fitting) if differs else None

    def other_target(trial: Trial) -> str | None:
        # The official harness recorded outdated targets, and also ran on to its test target.
        used, scored = trial.record.target, benchmark.goals[trial.workload].validation_target
        if not trial.record.harness or used is None:
            return None
        if scored is not None and not _conflict("validation_target", used, scored):
            return None
        return f"{trial.workload} was run to {used} and is scored at {scored}"

    # A trial without an evaluation is a miss on any machine, and may have recorded nothing.
    trials = [trial for trial in pool.trials if trial.has_evaluations]
    hashes = defaultdict(set)
    for trial in trials:
        hashes[trial.workload].add(trial.record.data_hash)

    def other_data(trial: Trial) -> str | None:
        own, differs = trial.record.data_hash, _conflict("data_hash", *hashes[trial.workload])
        return f"{trial.workload} on data {own[:12]}" if own and differs else None

    for kind, describe, tolerated in (
        (Kind.MIXED_HARDWARE, lambda trial: trial.record.hardware, 1),
        (Kind.MIXED_HARNESSES, lambda trial: trial.record.harness or "official or unnamed", 1),
        (Kind.MIXED_DATA, other_data, 0),
        (Kind.MIXED_RULESETS, other_ruleset, 0),
        (Kind.MIXED_VERSIONS, other_version, 0),
        (Kind.UNOFFICIAL, lambda trial: trial.record.unofficial_reason, 0),
        (Kind.OTHER_TARGET, other_target, 0),
    ):
        if len(groups := _grouped(trials, describe)) > tolerated:
            for item in groups:
                findings.add(kind, item)


def _check_budgets(pool: Pool, benchmark: Benchmark, findings: Findings) -> None:
    factor, used = benchmark.version.budget_factor(benchmark.ruleset), benchmark.trial_budgets
    trials = [trial for trial in pool.trials if trial.has_evaluations]
    budgets = defaultdict(set)
    for trial in trials:
        budgets[trial.workload].add(used[trial])

    def one_of_several(trial: Trial) -> str | None:
        differs = len(budgets[trial.workload]) > 1
        return f"{trial.workload} with {_describe_budget(used[trial])}" if differs else None

    def not_its_own(trial: Trial) -> str | None:
        # A budget that differs only as the versions do has been reported with the versions.
        is_explained = benchmark.version.name not in recorded_versions(trial)
        if not (recorded := recorded_budget(trial)) or (is_explained and not has_own_budget(trial)):
            return None
        own, scored = recorded.scaled(factor), used[trial]
        if own.steps == scored.steps if own.counts_steps else own.seconds == scored.seconds:
            return None
        return (
            f"{trial.workload} was run with {_describe_budget(own)} "
            f"and is scored with {_describe_budget(scored)}"
        )

    for kind, describe in ((Kind.MIXED_BUDGETS, one_of_several), (Kind.OTHER_BUDGET, not_its_own)):
        for item in _grouped(trials, describe):
            findings.add(kind, item)


def _describe_budget(budget: rules.Budget) -> str:
    limits = zip(budget, ("s", "steps"), strict=True)
    return " and ".join(f"{n:,.10g} {unit}" for n, unit in limits if n != math.inf) or "no limit"


def _check_code(pool: Pool, findings: Findings) -> None:
    """Reports a submission or a workload whose trials have not all run the same code."""
    groups = defaultdict(list)
    for trial in pool.trials:
        # Each framework has code of its own.
        groups["submission", trial.submission, trial.framework].append(trial)
        groups["workload", trial.workload, trial.framework].append(trial)
    for (owner, name, _), trials in groups.items():
        for difference in _code_differences(owner, trials):
            findings.add(Kind.MIXED_CODE, f"{name}: {difference}")


def _code_differences(owner: str, trials: Sequence[Trial]) -> Iterable[str]:
    """Returns a phrase for each thing that two trials have in different versions."""
    key, differences = f"{owner}_hash", {}
    hashes = [(own, trial) for trial in trials if (own := getattr(trial.record, key))]
    for own, trial in hashes:
        if _conflict(key, hashes[0][0], own):
            differences[key] = (
                f"its source is {hashes[0][0]} in {hashes[0][1].label}, and {own} in {trial.label}"
            )
            break
    known: dependencies.Dependencies = {}
    first_user: dict[str, Trial] = {}
    for trial in trials:
        used = {
            one.label: one
            for one in trial.record.dependencies
            if one.owner == owner and one.kind != "bundled"
        }
        for old, new in dependencies.changed_dependencies(known, used):
            differences.setdefault(
                old.label,
                f"{old.label} is {old.fingerprint} in {first_user[old.label].label}, "
                f"and {new.fingerprint} in {trial.label}",
            )
        known, first_user = used | known, dict.fromkeys(used, trial) | first_user
    return differences.values()


def _check_seeds(results: _Results, findings: Findings) -> None:
    for (submission, workload), result in results.items():
        studies_by_seed: dict[int, dict[str, None]] = defaultdict(dict)
        for trial in (outcome.trial for outcome in result.outcomes):
            if trial.record.seed is not None:
                studies_by_seed[trial.record.seed][trial.study] = None
        # Studies that share the seed of one trial usually share those of all.
        shared = {
            ", ".join(names): seed for seed, names in studies_by_seed.items() if len(names) > 1
        }
        for studies, seed in shared.items():
            findings.add(Kind.REPEATED_SEED, f"{submission}/{workload}: {studies} (seed {seed})")


def _check_clocks(results: _Results, score_on: str, findings: Findings) -> None:
    for outcome in (outcome for result in results.values() for outcome in result.outcomes):
        # With a budget in seconds, the clock also decides how many steps a trial gets.
        if score_on == "seconds" or outcome.budget.seconds != math.inf:
            for sentence in outcome.trial.record.clock_warnings:
                findings.add(Kind.DISTURBED_CLOCK, f"{outcome.trial.label}: {sentence.rstrip('.')}")


def _check_outcomes(benchmark: Benchmark, results: _Results, findings: Findings) -> None:
    for result in results.values():
        for outcome in result.outcomes:
            trial, row, budget = outcome.trial, outcome.late_row, outcome.budget
            if row is not None:
                if trial.log.steps[row] > budget.steps:
                    spent = f"{trial.log.steps[row]:.0f} of {budget.steps:.0f} steps"
                else:
                    spent = f"{trial.log.seconds[row]:.1f} of {budget.seconds:.1f} s"
                ruleset = RULESET_NAMES[benchmark.ruleset]
                findings.add(Kind.OVER_BUDGET, f"{trial.label}: {spent} under {ruleset}")
            elif outcome.is_unfinished:
                findings.add(Kind.UNFINISHED, f"{trial.label} ({trial.cut_short_by})")
            elif outcome.reached_row is None:
                _check_crash(trial, findings)


def _check_crash(trial: Trial, findings: Findings) -> None:
    record = trial.record
    if record.end_reason == "hung":
        findings.add(Kind.CRASHED, f"{trial.label} (hung)")
    elif record.status in ("failed", "killed"):
        cause = (record.error or record.status).partition("\n")[0]
        kind = Kind.KILLED if record.status == "killed" else Kind.CRASHED
        findings.add(kind, f"{trial.label} ({cause})")


def _check_workloads(
    pool: Pool, benchmark: Benchmark, results: _Results, findings: Findings
) -> None:
    present = {workload for _, workload in results}
    if nobody := [name for name in benchmark.counted if name not in present]:
        findings.add(
            Kind.MISSING_WORKLOADS,
            f"no submission has {', '.join(nobody)}; --workloads scores a subset",
        )
    for submission in pool.submissions:
        missing = [w for w in benchmark.counted if w in present and (submission, w) not in results]
        if missing:
            findings.add(Kind.MISSING_WORKLOADS, f"{submission}: {', '.join(missing)}")


def _check_studies(benchmark: Benchmark, results: _Results, findings: Findings) -> None:
    expected = benchmark.version.studies
    if results and all(len(result.studies) == 1 for result in results.values()):
        findings.add(Kind.ONE_STUDY, f"one throughout, where the rules ask for {expected}")
        return
    for (submission, workload), result in results.items():
        count = f"{submission}/{workload} has {len(result.studies)} of {expected} studies"
        if len(result.studies) > expected:
            findings.add(Kind.SURPLUS, count)
        elif len(result.studies) < expected:
            absent = [s for s in map(layout.study_name, range(expected)) if s not in result.studies]
            findings.add(Kind.MISSING_STUDIES, f"{count}: no {', '.join(absent)}")


def _check_trials(benchmark: Benchmark, results: _Results, findings: Findings) -> None:
    expected = benchmark.trials_per_study
    for (submission, workload), result in results.items():
        for study, outcomes in result.studies.items():
            names = [outcome.trial.name for outcome in outcomes]
            count = f"{submission}/{study}/{workload} has {len(names)} of {expected} trials"
            if len(names) > expected:
                findings.add(Kind.SURPLUS, count)
            elif len(names) < expected:
                usual = map(layout.trial_name, range(1, expected + 1))
                absent = [name for name in usual if name not in names]
                findings.add(Kind.MISSING_TRIALS, f"{count}: no {', '.join(absent)}")
