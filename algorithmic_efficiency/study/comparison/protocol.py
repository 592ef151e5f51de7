"""The whole comparison: AdamW's ladder, from the reference results or anew, and each submission.

1. A point of AdamW's reference results is run again on each workload. If it comes out differently
   on this machine, that workload's references are not used.
2. The submissions are tuned, and their winners run on new seeds. So is AdamW, without references.
3. AdamW is then tuned at half and twice the length, and further out if a submission lies there.
"""

import dataclasses
import logging
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from algorithmic_efficiency.config.compare import CompareConfig
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.loading import finding, registry, source_hash
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.results import layout, tuned
from algorithmic_efficiency.results.sweep_record import SweepPoint
from algorithmic_efficiency.results.tuned import (
    BASELINE,
    Compared,
    TunedRun,
    TunedSubmission,
    WorkloadRuns,
)
from algorithmic_efficiency.rules import seeds
from algorithmic_efficiency.study import metric
from algorithmic_efficiency.study.comparison import search
from algorithmic_efficiency.study.comparison.entry import Entry, Measured, Task, step_seconds
from algorithmic_efficiency.study.comparison.search import Candidate
from algorithmic_efficiency.study.comparison.trials import Job, Rounds
from algorithmic_efficiency.study.store import StudyRecord
from algorithmic_efficiency.study.sweep_plan import SweepPlanner
from algorithmic_efficiency.training import resolved_rules

# A rerun confirms a reference if it is within this many standard deviations of the seeds, or
# within what this fraction of the run's length is worth.
_CONFIRMED_DEVIATIONS, _CONFIRMED_FRACTION = 3, 0.1

_log = logging.getLogger(__name__)


class Comparison:
    def __init__(
        self,
        config: CompareConfig,
        submissions: Sequence[str | InlineSubmission],
        launcher: Launcher,
    ) -> None:
        self._config, self._launcher = config, launcher
        given = list(dict.fromkeys(submissions))
        bundled = registry.bundled_algorithms() if config.references == "recompute" else [BASELINE]
        # By their paths, since a folder in the working folder would take the place of a name.
        everyone = [*given, *(str(registry.algorithms()[n]) for n in bundled if n not in given)]
        self.planner = SweepPlanner(config, everyone, config.workloads, eval_splits=("validation",))
        names = [competitor.name for competitor in self.planner.base.competitors]
        file = finding.file_of(self.planner.base.competitors[names.index(BASELINE)].source)
        if not (file and registry.is_bundled_algorithm(file.parent)):
            raise InputError(f"{BASELINE} names the baseline. Enter yours as NEW_NAME={file}.")
        self._asked, self._others = names[: len(given)], names[len(given) :]
        self._aliases = {str(one): name for one, name in zip(given, names, strict=False)}
        self.tasks = [self._task(workload) for workload in self.planner.base.workloads]
        self.rounds = Rounds(self.planner, config, launcher)
        self._warnings: list[str] = []

    def _task(self, workload: str) -> Task:
        config = self._config
        changed = dataclasses.replace(
            self.planner.base.shared, workload=workload, workload_options=config.workload_options
        )
        rules = resolved_rules.resolve(changed)
        names = [text.partition("=")[0].strip() for text in config.workload_options]
        model = {name: getattr(rules.spec.model, name) for name in names}
        return Task(
            workload=workload,
            name=rules.spec.name,
            point=SweepPoint(
                steps=config.steps or rules.goal.step_hint,
                batch_size=config.batch_size,
                model=model,
                columns=model | {"batch_size": config.batch_size or rules.spec.batch_size},
            ),
            metric=metric.choose(config.metric, rules),
        )

    def check(self, may_convert: bool) -> None:
        """Raises InputError if the comparison cannot run. Trains each new submission two steps."""
        lengths = [rung(task, factor) for task in self.tasks for factor in tuned.LADDER]
        lengths += [search.pilot_steps(task.point.steps) for task in self.tasks]
        points = {
            name: [fixed | {key: value} for key, choices in named.items() for value in choices]
            or [fixed]
            for name in self._asked
            for fixed, named in [self._requested_for(name)]
        }
        self.planner.inspect(self._launcher, points, sorted(set(lengths)))
        samples = []
        for name, start in self.planner.starts.items():
            if start.refusal:
                raise InputError(f"{name}: {start.refusal}")
            for task in self.tasks:
                entry, steps = self._entry(name, task), task.point.steps
                tuning = entry.search(steps)
                changes = {key: choices[0] for key, choices in entry.named.items()}
                changes |= next(tuning)[2].changes if tuning else {}
                samples.append(entry.request(Candidate(steps, changes), [0]))
        self._record: StudyRecord = self.rounds.check(samples, may_convert)

    def _requested_for(self, name: str) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
        """Returns the submission's values of --hparams and --tune."""
        if name not in self._asked or name == BASELINE:
            return {}, {}
        named: dict[str, Sequence[Any]] = {}
        for axis in self._config.axes:
            owner = self._aliases.get(axis.submission or "", axis.submission)
            if owner not in (None, *self._asked):
                raise unknown_name("submission in --tune", str(owner), self._asked)
            if owner in (None, name):
                named[axis.name] = axis.values
        return self._config.overrides, named

    def _entry(self, name: str, task: Task) -> Entry:
        fixed, named = self._requested_for(name)
        return Entry(
            submission=name,
            task=task,
            starting_point=self.planner.starts[name],
            fixed=fixed,
            named=named,
            num_seeds=self._config.num_seeds,
        )

    def applicable_references(self) -> dict[str, dict[str, WorkloadRuns]]:
        """Returns by algorithm and workload those that were made as this comparison would be."""
        config = self._config
        changes = config.workload_options, config.batch_size, config.precision == "bfloat16"
        if config.references != "shipped" or any(changes):
            return {}
        references = tuned.references()
        current = {
            name: reference
            for name, reference in references.items()
            if reference.submission_hash
            == source_hash.of_bundled_algorithm(registry.algorithms()[name])
        }
        return {
            name: {
                task.name: found
                for task in self.tasks
                if (found := reference.workloads.get(task.name)) and self._fits(task, found)
            }
            for name, reference in current.items()
            if BASELINE in current
        }

    def _fits(self, task: Task, found: WorkloadRuns) -> bool:
        own_seeds = [
            seeds.of_trial(seeds.of_study(self._config.rng_seed, study, task.name), 1)
            for study in range(1, 1 + self._config.num_seeds)
        ]
        data_hash = self._record.workloads.get(task.name, {}).get("data_hash")
        run = found.runs[0]
        then = found.data_hash, found.metric, run.steps, run.seeds
        return then == (data_hash, task.metric.column, task.point.steps, own_seeds)

    def run(self, whole_ladder: bool = False) -> Compared:
        """Runs all that is missing. `whole_ladder` runs even the lengths that nothing needs."""
        references = self.applicable_references()
        ladders = {name: list(found.runs) for name, found in references.get(BASELINE, {}).items()}
        jobs = {t.name: self._confirm(t, ladders[t.name]) for t in self.tasks if t.name in ladders}
        confirmations, baseline_step_s = {}, {}
        for name, (pair, step_s) in self.rounds.complete(jobs, "confirming a reference").items():
            if pair:
                confirmations[name], baseline_step_s[name] = pair, step_s
            else:
                del ladders[name]

        names = [*self._asked, *self._others]
        entries = [
            self._entry(name, task)
            for task in self.tasks
            for name in names
            if name in self._asked or name != BASELINE or task.name not in ladders
        ]
        tuning = {(e.submission, e.task.name): e.measure(e.task.point.steps) for e in entries}
        measured = self.rounds.complete(tuning, "tuning")
        for task in self.tasks:
            if task.name not in ladders:
                ladders[task.name] = [measured[BASELINE, task.name].run]
            if own := measured.get((BASELINE, task.name)):
                baseline_step_s[task.name] = own.step_s
        runs = {key: _with_cost(found, baseline_step_s[key[1]]) for key, found in measured.items()}
        missing = [task for task in self.tasks if task.name not in confirmations]
        self._climb(missing, ladders, runs, whole_ladder or self._config.references == "recompute")

        def results(name: str) -> TunedSubmission:
            return self._results(name, {t.name: [runs[name, t.name]] for t in self.tasks})

        shipped = [
            tuned.references()[name]
            for name, own in references.items()
            if name not in names and own.keys() == confirmations.keys() and not missing
        ]
        for ladder in ladders.values():
            ladder[0] = dataclasses.replace(ladder[0], step_cost=1.0)
        return Compared(
            baseline=self._results(BASELINE, ladders),
            submissions=list(map(results, self._asked)),
            rivals=[*shipped, *(results(name) for name in self._others if name != BASELINE)],
            confirmations=confirmations,
            computed=[name for name in names if name != BASELINE or not confirmations],
            warnings=self._warnings,
        )

    def _confirm(
        self, task: Task, ladder: Sequence[TunedRun]
    ) -> Job[tuple[tuple[float, float] | None, float | None]]:
        """Reruns the winner on one seed. Returns both values if they agree, and a step's time."""
        run, sign = ladder[0], task.metric.sign
        (outcomes,) = yield [
            self._entry(BASELINE, task).request(Candidate(run.steps, run.changes), [1])
        ]
        expected, found = run.finals[0], outcomes[0].final(task.metric)
        if outcomes[0].error:
            raise self._entry(BASELINE, task).failure(outcomes[0])
        shorter = next(other for other in ladder if other.steps == rung(task, 0.5))
        per_doubling = abs(shorter.mean_loss(sign) - run.mean_loss(sign))
        tolerance = max(
            _CONFIRMED_DEVIATIONS * statistics.stdev(v for v in run.finals if v is not None),
            per_doubling * math.log2(1 + _CONFIRMED_FRACTION),
        )
        if expected is not None and found is not None and abs(found - expected) <= tolerance:
            return (expected, found), step_seconds(outcomes)
        self._warnings.append(
            f"AdamW's reference result on {task.name} is {expected:.5g}, but here it "
            f"{'diverges' if found is None else f'is {found:.5g}'}. So the reference results "
            "are not used there, and AdamW is tuned on this machine."
        )
        _log.warning("%s", self._warnings[-1])
        return None, None

    def _climb(
        self,
        tasks: Sequence[Task],
        ladders: Mapping[str, list[TunedRun]],
        runs: Mapping[tuple[str, str], TunedRun],
        whole: bool,
    ) -> None:
        """Adds the baseline's other lengths to `ladders`, each from the winner of its neighbour."""
        for pairs in (((0.5, 1), (2, 1)), ((0.25, 0.5), (4, 2))):
            jobs = {}
            for task in tasks:
                sign = task.metric.sign
                by_steps = {run.steps: run for run in ladders[task.name]}
                means = [
                    run.mean_loss(sign) for (_, name), run in runs.items() if name == task.name
                ]
                for factor, neighbour in pairs:
                    near, direction = by_steps[rung(task, neighbour)], 1 if factor > 1 else -1
                    is_needed = any(direction * (near.mean_loss(sign) - mean) > 0 for mean in means)
                    if whole or neighbour == 1 or is_needed:
                        entry, winner = (
                            self._entry(BASELINE, task),
                            Candidate(near.steps, near.changes),
                        )
                        jobs[task.name, factor] = entry.measure(rung(task, factor), winner)
            for (name, _), found in self.rounds.complete(jobs, "AdamW's ladder").items():
                ladders[name].append(found.run)

    def _results(self, name: str, runs: Mapping[str, list[TunedRun]]) -> TunedSubmission:
        return TunedSubmission(
            name=name,
            submission_hash=self._record.submissions[name]["submission_hash"],
            framework=self.planner.base.shared.framework,
            rng_seed=self._config.rng_seed,
            machine=self._machine(),
            workloads={
                task.name: WorkloadRuns(
                    data_hash=self._record.workloads[task.name].get("data_hash"),
                    metric=task.metric.column,
                    sign=task.metric.sign,
                    runs=runs[task.name],
                )
                for task in self.tasks
            },
        )

    def _machine(self) -> str:
        path = next(path for path, status in self.rounds.statuses.items() if status.state == "done")
        file = self.rounds.store.trial_folder(path) / layout.metadata_name(0)
        facts = json_files.read(file, dict[str, Any])
        version = facts.get("torch_version") or facts.get("jax_version")
        processor = facts.get("gpu_model_name") or facts.get("cpu_model_name")
        return f"{processor}, {path.framework} {version}"


def rung(task: Task, factor: float) -> int:
    """Returns the number of steps at one of the ladder's lengths."""
    return math.ceil(factor * task.point.steps)


def _with_cost(found: Measured, baseline_step_s: float | None) -> TunedRun:
    if not (found.step_s and baseline_step_s):
        return found.run
    return dataclasses.replace(found.run, step_cost=round(found.step_s / baseline_step_s, 3))
