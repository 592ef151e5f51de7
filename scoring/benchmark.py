"""Settles which rules a pool is scored by: version, ruleset, workloads and targets."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping

from algorithmic_efficiency import rules
from algorithmic_efficiency.errors import InputError, unknown_name

from .options import Options
from .targets import Target, TargetsFile
from .trials import Pool, Trial

RULESET_NAMES = {"external": "external tuning", "self": "self-tuning"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Benchmark:
    version: rules.Version
    ruleset: str
    # How the two above were arrived at.
    version_source: str
    ruleset_source: str
    # For everything that is scored or was run. The budgets are those of the ruleset.
    targets: Mapping[str, Target]
    scored: tuple[str, ...]
    held_out: Mapping[str, str]
    # Each reason why the result is not a score of the benchmark.
    departures: tuple[str, ...]

    @property
    def counted(self) -> tuple[str, ...]:
        """The workloads that can affect a score."""
        return (*self.scored, *self.held_out)

    @property
    def trials_per_study(self) -> int:
        return rules.EXTERNAL_TRIALS_PER_STUDY if self.ruleset == "external" else 1

    def __str__(self) -> str:
        ruleset = RULESET_NAMES[self.ruleset]
        if self.version_source == self.ruleset_source:
            return f"Benchmark {self.version.name}, {ruleset} (both {self.version_source})"
        return (
            f"Benchmark {self.version.name} ({self.version_source}), "
            f"{ruleset} ({self.ruleset_source})"
        )


def recorded_versions(trial: Trial) -> list[str]:
    """The versions that fit the trial's metadata. The official harness records only a budget."""
    if trial.record.version:
        return [trial.record.version]
    return [
        name
        for name, version in rules.VERSIONS.items()
        if trial.workload in version.goals
        and version.goals[trial.workload].budget_s == trial.record.budget_s
    ]


def settle(pool: Pool, options: Options, file: TargetsFile | None) -> Benchmark:
    ruleset, ruleset_source = _ruleset(pool, options)
    if options.benchmark_version:
        names, source = [options.benchmark_version], "as given"
    else:
        names, source = _fitting_versions(pool, file)
    if len(names) > 1:
        source = f"the logs fit {_listed(names, 'and')}, which give the same times"
    by_workload = defaultdict(list)
    for trial in pool.trials:
        by_workload[trial.workload].append(trial)

    fitting = []
    for version in map(rules.version, names):
        targets = _targets(version, by_workload, pool, file)
        scored, held_out = _workloads(version, targets, by_workload, options, file)
        fitting.append(
            Benchmark(
                version=version,
                ruleset=ruleset,
                version_source=source,
                ruleset_source=ruleset_source,
                targets={
                    name: target.with_budget_factor(version.budget_factor(ruleset))
                    for name, target in targets.items()
                },
                scored=scored,
                held_out=held_out,
                departures=_departures(version, targets, scored, held_out),
            )
        )
    if len(fitting) > 1 and not _interchangeable(fitting, pool):
        raise InputError(
            f"The logs fit the benchmark versions {_listed(names, 'and')}, whose workloads or "
            f"budgets differ. Say which with --benchmark_version={_listed(names, 'or')}."
        )
    return next((b for b in fitting if b.version.name == "v0.6"), fitting[0])


def _listed(names: list[str], word: str) -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}"


def _ruleset(pool: Pool, options: Options) -> tuple[str, str]:
    if options.ruleset:
        return options.ruleset, "as given"
    # Counted by study, since external tuning has five trials for each one of self-tuning.
    studies = {(t.submission, t.study, t.workload, t.record.ruleset) for t in pool.trials}
    votes = Counter(ruleset for *_, ruleset in studies if ruleset)
    if votes:
        return max(rules.RULESETS, key=votes.__getitem__), "recorded in the logs"
    if any(trial.hyperparameters for trial in pool.trials):
        return "external", "inferred from the hyperparameters"
    return "external", "the default; see --self_tuning_ruleset"


def _fitting_versions(pool: Pool, file: TargetsFile | None) -> tuple[list[str], str]:
    versions = rules.VERSIONS
    scorable = {name for version in versions.values() for name in version.scored}
    scorable.update(*(version.held_out for version in versions.values()))
    # A few runs on a development workload should not decide how the others are scored.
    voters = [trial for trial in pool.trials if trial.workload in scorable] or pool.trials
    votes: Counter[str] = Counter()
    for trial in voters:
        votes.update(
            [name for name in recorded_versions(trial) if name in versions]
            or [name for name, version in versions.items() if trial.workload in version.held_out]
            or [name for name, version in versions.items() if trial.workload in version.goals]
            or [rules.default_version(trial.workload).name]
        )
    names = [name for name in versions if votes[name] == max(votes.values())]
    if any(trial.record.version for trial in voters):
        source = "recorded in the logs"
    elif any(map(recorded_versions, voters)):
        source = "inferred from the recorded budgets"
    else:
        source = "inferred from the workloads"
    if file and len(names) > 1:
        listed = {*file.scored, *file.held_out}
        same = [n for n in names if {*versions[n].scored, *versions[n].held_out} == listed]
        if same:
            return same, "inferred from --workload_targets"
    # A tie within a mixed pool is not ambiguity: no version fits, and the checks say so.
    return (names if votes[names[0]] == len(voters) else names[-1:]), source


def _interchangeable(fitting: list[Benchmark], pool: Pool) -> bool:
    def outcome(benchmark: Benchmark) -> object:
        in_budget = [
            target.within_budget(trial.log, row)
            for trial in pool.trials
            if (row := (target := benchmark.targets[trial.workload]).first_hit(trial.log))
            is not None
        ]
        return in_budget, benchmark.counted if len(pool.submissions) > 1 else None

    first, *others = map(outcome, fitting)
    return all(other == first for other in others)


def _targets(
    version: rules.Version,
    by_workload: Mapping[str, list[Trial]],
    pool: Pool,
    file: TargetsFile | None,
) -> dict[str, Target]:
    stated = file.targets if file else {}
    targets = {}
    for name in dict.fromkeys([*version.scored, *version.held_out, *stated, *by_workload]):
        trials = by_workload.get(name, [])
        goal = version.goals.get(name) or rules.default_version(name).goals.get(name)
        target = Target.of(goal) if goal else _recorded_target(trials)
        if name in stated:
            target = _overridden(target, stated[name])
        elif target and goal and trials:
            # Where every rival raced to the same target of the user's, that is the race to score.
            used = {trial.record.target if trial.record.harness else None for trial in trials}
            everyone = {trial.submission for trial in trials} == set(pool.submissions)
            if everyone and len(used) == 1 and None not in used:
                target = dataclasses.replace(target, value=used.pop())
        target = target or Target(metric=trials[0].log.metric, higher_is_better=True, value=None)
        for trial in trials:
            if trial.log.metric != target.metric:
                raise InputError(
                    f"{trial.label} was read for the metric {trial.log.metric!r}, but {name} is "
                    f"scored on {target.metric!r}. Score the logs with a --workload_targets file "
                    "that names one metric, or score these runs apart."
                )
        targets[name] = target
    return targets


def _recorded_target(trials: list[Trial]) -> Target | None:
    """The target of a custom workload. Of several it is the easiest, which every run aimed past."""
    records = [trial.record for trial in trials if trial.record.harness and trial.record.metric]
    if not records:
        return None
    metric = records[0].metric or ""
    higher = rules.higher_is_better(metric)
    values = [record.target for record in records if record.target is not None]
    steps = max(record.budget_steps or 0 for record in records)
    return Target(
        metric=metric,
        higher_is_better=higher,
        value=(min if higher else max)(values, default=None),
        budget_s=None if steps else max(record.budget_s or 0 for record in records) or None,
        budget_steps=steps or None,
        step_hint=records[0].step_hint,
    )


def _overridden(usual: Target | None, stated: Target) -> Target:
    if usual is None:
        return stated
    budget = stated if stated.budget_s or stated.budget_steps else usual
    return dataclasses.replace(
        stated,
        budget_s=budget.budget_s,
        budget_steps=budget.budget_steps,
        step_hint=stated.step_hint or usual.step_hint,
    )


def _workloads(
    version: rules.Version,
    targets: Mapping[str, Target],
    present: Mapping[str, list[Trial]],
    options: Options,
    file: TargetsFile | None,
) -> tuple[tuple[str, ...], Mapping[str, str]]:
    source = file or version
    if chosen := dict.fromkeys(options.workloads):
        for name in chosen:
            if name not in targets:
                raise unknown_name("workload", name, targets)
        held_out = {v: base for v, base in source.held_out.items() if {v, base} <= chosen.keys()}
        return tuple(name for name in chosen if name not in held_out), held_out
    if file or present.keys() & set(version.scored):
        return source.scored, source.held_out
    return tuple(sorted(name for name in present if targets[name].value is not None)), {}


def _departures(
    version: rules.Version,
    targets: Mapping[str, Target],
    scored: tuple[str, ...],
    held_out: Mapping[str, str],
) -> tuple[str, ...]:
    reasons = []
    if extra := [name for name in scored if name not in version.scored]:
        reasons.append(f"{version.name} does not score {', '.join(extra)}")
    elif scored and (set(scored) != set(version.scored) or held_out != version.held_out):
        counted = ", ".join((*scored, *held_out))
        reasons.append(f"its workloads ({counted}) are not those of {version.name}")
    for name in (*scored, *held_out):
        if goal := version.goals.get(name):
            ours, usual = targets[name], Target.of(goal)
            if (ours.metric, ours.value) != (usual.metric, usual.value):
                reasons.append(
                    f"the target of {name} is {ours.metric} {ours.value}, "
                    f"where the rules have {usual.metric} {usual.value}"
                )
            elif dataclasses.replace(ours, step_hint=usual.step_hint) != usual:
                reasons.append(f"the budget or the direction of {name} is not that of the rules")
    return tuple(reasons)
