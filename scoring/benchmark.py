"""Decides which rules the logs are scored by: version, ruleset, workloads, goals and budgets."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from algorithmic_efficiency import rules
from algorithmic_efficiency.config.score import ScoreConfig
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.rules.targets_file import TargetsFile

from . import times
from .trials import Pool, Trial

RULESET_NAMES = {"external": "external tuning", "self": "self-tuning"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Benchmark:
    """The rules that one pool of submissions is scored by."""

    version: rules.Version
    ruleset: str
    # How the two above were arrived at.
    version_source: str
    ruleset_source: str
    # For everything that is scored or was run. The budgets are those of the ruleset.
    goals: Mapping[str, rules.Goal]
    budgets: Mapping[str, rules.Budget]
    # What each trial is held to. Where these differ on a workload, `budgets` has the largest.
    trial_budgets: Mapping[Trial, rules.Budget]
    scored: tuple[str, ...]
    held_out: Mapping[str, str]
    # Each reason why the result is not a score of the benchmark.
    unofficial_reasons: tuple[str, ...]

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
    """Returns the versions that fit the trial's metadata. Official runs record only a budget."""
    if trial.record.version:
        return [trial.record.version]
    return [
        name
        for name, version in rules.VERSIONS.items()
        if trial.workload in version.goals
        and version.goals[trial.workload].budget_s == trial.record.budget_s
    ]


def resolve(pool: Pool, config: ScoreConfig, file: TargetsFile | None) -> Benchmark:
    """Returns the rules that the flags name, and infers from the logs what they leave open."""
    ruleset, ruleset_source = _ruleset(pool, config)
    if config.benchmark_version:
        names, source = [config.benchmark_version], "as given"
    else:
        names, source = _fitting_versions(pool, file)
    if len(names) > 1:
        source = f"the logs fit {_listed(names, 'and')}, which give the same times"
    by_workload = defaultdict(list)
    for trial in pool.trials:
        by_workload[trial.workload].append(trial)

    fitting = []
    for version in map(rules.version, names):
        goals, budgets = _goals_and_budgets(version, by_workload, pool, file)
        by_trial = {t: _trial_budget(t, budgets[t.workload], file) for t in pool.trials}
        for name, trials in by_workload.items():
            own = [by_trial[trial] for trial in _informative(trials)]
            budgets[name] = max(own, default=budgets[name])
        scored, held_out = _workloads(version, goals, by_workload, config, file)
        factor = version.budget_factor(ruleset)
        fitting.append(
            Benchmark(
                version=version,
                ruleset=ruleset,
                version_source=source,
                ruleset_source=ruleset_source,
                goals=goals,
                budgets={name: budget.scaled(factor) for name, budget in budgets.items()},
                trial_budgets={trial: one.scaled(factor) for trial, one in by_trial.items()},
                scored=scored,
                held_out=held_out,
                unofficial_reasons=_unofficial_reasons(version, goals, budgets, scored, held_out),
            )
        )
    if len(fitting) > 1 and not _interchangeable(fitting, pool):
        raise InputError(
            f"The logs fit the benchmark versions {_listed(names, 'and')}, whose workloads or "
            f"budgets differ. Say which with --benchmark_version={_listed(names, 'or')}."
        )
    return next((b for b in fitting if b.version.name == rules.DEFAULT_VERSION), fitting[0])


def _listed(names: list[str], word: str) -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}"


def _ruleset(pool: Pool, config: ScoreConfig) -> tuple[str, str]:
    if config.ruleset:
        return config.ruleset, "as given"
    # Counted by study, since external tuning has five trials for each one of self-tuning.
    studies = {(t.submission, t.study, t.workload, t.record.ruleset) for t in pool.trials}
    votes = Counter(ruleset for *_, ruleset in studies if ruleset)
    if votes:
        return max(rules.RULESETS, key=votes.__getitem__), "recorded in the logs"
    if any(trial.hyperparameters for trial in pool.trials):
        return "external", "inferred from the hyperparameters"
    return "external", "the default; see --self_tuning_ruleset"


def _deciding_trials(trials: Sequence[Trial]) -> Sequence[Trial]:
    """Returns the trials that decide the version. Runs on a development workload do not."""
    scorable = {name for v in rules.VERSIONS.values() for name in (*v.scored, *v.held_out)}
    return [trial for trial in trials if trial.workload in scorable] or trials


def _possible_versions(trial: Trial) -> list[str]:
    versions = rules.VERSIONS
    return (
        [name for name in recorded_versions(trial) if name in versions]
        or [name for name, version in versions.items() if trial.workload in version.held_out]
        or [name for name, version in versions.items() if trial.workload in version.goals]
        or [rules.default_version(trial.workload).name]
    )


def _fitting_versions(pool: Pool, file: TargetsFile | None) -> tuple[list[str], str]:
    """Returns the versions that most trials fit, and a phrase that says how that is known."""
    versions = rules.VERSIONS
    voters = _deciding_trials(pool.trials)
    votes = Counter(name for trial in voters for name in _possible_versions(trial))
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
    """Returns whether all these rules give the pool the same result."""

    def result(benchmark: Benchmark) -> object:
        goals, budgets = benchmark.goals, benchmark.trial_budgets
        rows = [times.outcome(t, goals[t.workload], budgets[t]).reached_row for t in pool.trials]
        return rows, benchmark.counted if len(pool.submissions) > 1 else None

    first, *others = map(result, fitting)
    return all(other == first for other in others)


def certain_outcomes(trials: Sequence[Trial]) -> dict[Trial, times.Outcome]:
    """Returns the outcome of each trial for which all versions and rulesets that fit it agree."""
    shared = set(rules.VERSIONS).intersection(*map(_possible_versions, _deciding_trials(trials)))
    certain = {}
    for trial in trials:
        names = _possible_versions(trial)
        ruleset = trial.record.ruleset or ("external" if trial.hyperparameters else None)
        outcomes = []
        for version in map(rules.version, shared.intersection(names) or names):
            goal = _recorded_goal([trial]) or version.goals.get(trial.workload)
            if goal and goal.validation_target is not None and goal.metric == trial.log.metric:
                outcomes += [
                    times.outcome(trial, goal, version.budget(goal, name))
                    for name in ([ruleset] if ruleset else rules.RULESETS)
                ]
        if len({outcome.reached_row for outcome in outcomes}) == 1:
            certain[trial] = outcomes[0]
    return certain


def _goals_and_budgets(
    version: rules.Version,
    by_workload: Mapping[str, list[Trial]],
    pool: Pool,
    file: TargetsFile | None,
) -> tuple[dict[str, rules.Goal], dict[str, rules.Budget]]:
    """Returns each workload's goal, and its budget under external tuning."""
    entries = file.entries if file else {}
    goals, budgets = {}, {}
    for name in dict.fromkeys([*version.scored, *version.held_out, *entries, *by_workload]):
        trials = by_workload.get(name, [])
        usual = version.goals.get(name) or rules.default_goal(name)
        if name in entries:
            usual = usual or _recorded_goal(trials)
            goal, budget = entries[name].goal(usual), entries[name].budget(usual)
        else:
            if usual:
                goal = _with_shared_target(usual, trials, pool)
            else:
                goal = _recorded_goal(trials) or _open_goal(trials[0].log.metric)
            budget = goal.budget
        for trial in trials:
            if trial.log.metric != goal.metric:
                raise InputError(
                    f"{trial.label} was read for the metric {trial.log.metric!r}, but {name} is "
                    f"scored on {goal.metric!r}. Score the logs with a --workload_targets file "
                    "that names one metric, or score these runs apart."
                )
        goals[name], budgets[name] = goal, budget
    return goals, budgets


def recorded_budget(trial: Trial) -> rules.Budget | None:
    """Returns the budget under external tuning that the trial's metadata has, if any."""
    record = trial.record
    if record.budget_steps:
        return rules.Budget(steps=int(record.budget_steps))
    return rules.Budget(record.budget_s) if record.budget_s else None


def has_own_budget(trial: Trial) -> bool:
    """Returns whether the trial recorded a budget other than that of its benchmark version."""
    versions = [rules.VERSIONS[name] for name in recorded_versions(trial) if name in rules.VERSIONS]
    usual = [v.goals[trial.workload].budget for v in versions if trial.workload in v.goals]
    return recorded_budget(trial) not in (None, *usual)


def _trial_budget(trial: Trial, usual: rules.Budget, file: TargetsFile | None) -> rules.Budget:
    """Returns the budget that the run recorded, unless the user has asked for another.

    As in the runner, a targets file overrides the version, and a step hint overrides both.
    """
    # The official harness recorded outdated values, which its own scorer ignores.
    if not trial.record.harness or not (recorded := recorded_budget(trial)):
        return usual
    if trial.record.has_own_step_hint and recorded.counts_steps:
        return recorded
    entry = file.entries.get(trial.workload) if file else None
    is_given = entry is not None and (entry.budget_s or entry.budget_steps)
    return recorded if has_own_budget(trial) and not is_given else usual


def _informative(trials: Sequence[Trial]) -> list[Trial]:
    """Returns the trials without those that crashed before anything had recorded their goal."""
    return [trial for trial in trials if trial.has_evaluations or recorded_budget(trial)]


def _with_shared_target(goal: rules.Goal, trials: list[Trial], pool: Pool) -> rules.Goal:
    """Returns the goal with the user's own target, if every submission trained to the same one."""
    used = {trial.record.target if trial.record.harness else None for trial in _informative(trials)}
    everyone = {trial.submission for trial in trials} == set(pool.submissions)
    if everyone and len(used) == 1 and None not in used:
        return dataclasses.replace(goal, validation_target=used.pop())
    return goal


def _open_goal(metric: str) -> rules.Goal:
    """Returns a goal with no target and no budget."""
    return rules.Goal(
        metric=metric,
        validation_target=None,
        budget_s=math.inf,
        eval_period_s=math.inf,
        step_hint=0,
    )


def _recorded_goal(trials: list[Trial]) -> rules.Goal | None:
    """Returns the goal in the metadata. Of several, it is the easiest, which all runs aimed at."""
    records = [trial.record for trial in trials if trial.record.harness and trial.record.metric]
    if not records:
        return None
    goal = dataclasses.replace(_open_goal(records[0].metric or ""), better=records[0].better)
    values = [record.target for record in records if record.target is not None]
    return dataclasses.replace(
        goal,
        validation_target=(min if goal.higher_is_better else max)(values, default=None),
        budget_s=max(record.budget_s or 0 for record in records) or math.inf,
        budget_steps=int(max(record.budget_steps or 0 for record in records)) or None,
        step_hint=int(records[0].step_hint or 0),
    )


def _workloads(
    version: rules.Version,
    goals: Mapping[str, rules.Goal],
    present: Mapping[str, list[Trial]],
    config: ScoreConfig,
    file: TargetsFile | None,
) -> tuple[tuple[str, ...], Mapping[str, str]]:
    """Returns the scored workloads, and each held-out variant with its base."""
    source = file or version
    if chosen := dict.fromkeys(config.workloads):
        for name in chosen:
            if name not in goals:
                raise unknown_name("workload", name, goals)
        held_out = {v: base for v, base in source.held_out.items() if {v, base} <= chosen.keys()}
        return tuple(name for name in chosen if name not in held_out), held_out
    if file or present.keys() & set(version.scored):
        return source.scored, source.held_out
    return tuple(sorted(name for name in present if goals[name].validation_target is not None)), {}


def _unofficial_reasons(
    version: rules.Version,
    goals: Mapping[str, rules.Goal],
    budgets: Mapping[str, rules.Budget],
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
        if usual := version.goals.get(name):
            goal = goals[name]
            if (goal.metric, goal.validation_target) != (usual.metric, usual.validation_target):
                reasons.append(
                    f"the target of {name} is {goal.metric} {goal.validation_target}, "
                    f"where the rules have {usual.metric} {usual.validation_target}"
                )
            if (goal.sign, budgets[name]) != (usual.sign, usual.budget):
                reasons.append(f"the budget or the direction of {name} is not that of the rules")
    return tuple(reasons)
