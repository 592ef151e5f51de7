"""A study whose trials are of fixed length, each at a point that was chosen beforehand."""

import dataclasses
import functools
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from algorithmic_efficiency.config import RunConfig, values
from algorithmic_efficiency.config.study import ManyTrialsOptions
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.launch import slots
from algorithmic_efficiency.launch.launcher import Launcher
from algorithmic_efficiency.launch.tasks import RunTask
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.results import layout, sweep_record
from algorithmic_efficiency.results.layout import TrialPath
from algorithmic_efficiency.results.sweep_record import SweepPoint, SweepRecord
from algorithmic_efficiency.rules import seeds
from algorithmic_efficiency.study import starting_points
from algorithmic_efficiency.study.plan import Competitor, StudyPlan, make_plan, shared_options
from algorithmic_efficiency.study.starting_points import StartingPoint
from algorithmic_efficiency.training import resolved_rules

_COMPILED = f"{layout.STUDY_RECORDS}/compiled"


class Request(NamedTuple):
    """A point to train at, on some of the seeds that all points share."""

    submission: str
    # The value that --workload gets.
    workload: str
    point: SweepPoint
    # Counted from 0. Seed i is in the folders study_<i>.
    seeds: Sequence[int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepPlan(StudyPlan):
    requests: Sequence[Request]
    # The k of each request's folders, trial_<k>.
    numbers: Sequence[int]
    # As it was read, and with the new points.
    earlier: SweepRecord
    record: SweepRecord
    starts: Mapping[str, StartingPoint]

    def paths(self, index: int) -> list[TrialPath]:
        """Returns the trials of one request, in the order of its seeds."""
        request, number = self.requests[index], self.numbers[index]
        name, framework = self.workloads[request.workload].spec.name, self.shared.framework
        return [TrialPath(request.submission, s, name, framework, number) for s in request.seeds]

    @functools.cached_property
    def trials(self) -> dict[TrialPath, RunTask]:
        """Every trial in the order of running: the whole grid on one seed, and then on the next."""
        competitors = {competitor.name: competitor for competitor in self.competitors}
        tasks = {
            path: self._task(competitors[request.submission], request, path)
            for index, request in enumerate(self.requests)
            for path in self.paths(index)
        }
        return {path: tasks[path] for path in sorted(tasks, key=lambda p: (p.study, p.trial))}

    @functools.cached_property
    def grid_values(self) -> dict[TrialPath, dict[str, Any]]:
        """What tells each trial's point from others."""
        names = values.varying(request.point.columns for request in self.requests)
        return {
            path: {name: value for name, value in request.point.columns.items() if name in names}
            for index, request in enumerate(self.requests)
            for path in self.paths(index)
        }

    def _task(self, competitor: Competitor, request: Request, path: TrialPath) -> RunTask:
        base_seed = seeds.of_study(self.shared.rng_seed or 0, path.study, path.workload)
        is_tuned = bool(request.point.hparams) or not self.starts[competitor.name].tunes_itself
        config = dataclasses.replace(
            config_at(self.shared, request.workload, request.point),
            experiment_name=path.experiment_name,
            tuning_ruleset="external" if is_tuned else "self",
            tuning_search_space=str(self.points_file(competitor, 0)) if is_tuned else None,
            rng_seed=base_seed,
            trial_seed=seeds.of_trial(base_seed, 1),
            trial_number=path.trial,
            compilation_cache=str(self.folder / _COMPILED) if path.framework == "jax" else None,
            resume_last_run=True,
        )
        return competitor.task(config)

    def sample_config(self, competitor: Competitor) -> RunConfig:
        own = [t.config for path, t in self.trials.items() if path.submission == competitor.name]
        config = max(own, key=lambda config: len(config.hparams))
        points = [*competitor.points_by_study[0]] if config.tuning_search_space else None
        return dataclasses.replace(config, tuning_search_space=points, resume_last_run=False)

    def has_untried_settings(self, competitor: Competitor) -> bool:
        """Only training shows whether a submission that does not list its names reads them."""
        then, now = (
            {
                name
                for points in record.points.get(competitor.name, {}).values()
                for point in points
                for name in point.hparams
            }
            for record in (self.earlier, self.record)
        )
        return self.starts[competitor.name].defaults is None and now != then

    def write_points(self) -> None:
        if sweep_record.read(self.folder) not in (self.earlier, self.record):
            raise InputError(
                f"Another command has added to the sweep in {self.folder} meanwhile. Run this "
                "one again."
            )
        super().write_points()
        self.record.write(self.folder)


class SweepPlanner:
    """Finds the submissions and workloads, and then turns requests into plans.

    Args:
        options: The command's. Those that a `SweepPoint` has are left to the points.
        submissions: As for `make_plan`.
        workloads: As for `make_plan`.
        **changes: More options of a run, for all trials.
    """

    def __init__(
        self,
        options: ManyTrialsOptions,
        submissions: Sequence[str | InlineSubmission],
        workloads: Sequence[str],
        **changes: Any,
    ) -> None:
        shared = shared_options(
            options,
            tuning_ruleset="self",
            hparams=(),
            batch_size=None,
            workload_options=(),
            eval_period_steps=None,
            **changes,
        )
        self._options, self.base = options, make_plan(shared, submissions, workloads, 1)
        self.starts: dict[str, StartingPoint] = {}
        for competitor in self.base.competitors:
            if competitor.name.casefold() == layout.RESULTS:
                raise InputError(
                    f"{competitor.name!r} names the folder of the results. Write NAME=PATH."
                )
        self.base.shared.check_installed()
        # The trials' own kind of slot, so that the framework is imported only once.
        self._slot = slots.Slot()
        if not options.slurm:
            cores = options.cores_per_trial
            self._slot = slots.divide(shared.device, options.ranks, cores, options.parallel)[0]

    def prepare(self, launcher: Launcher) -> None:
        """Begins to import the framework for `inspect`, in another process."""
        launcher.prepare(framework=self.base.shared.framework, ranks=1, slot=self._slot)

    def inspect(
        self,
        launcher: Launcher,
        points: Mapping[str, Sequence[dict[str, Any]]],
        lengths: Sequence[int] = (),
    ) -> None:
        """Fills `starts`. Each submission is shown its `points`, and says which it would refuse."""
        for competitor in self.base.competitors:
            self.starts[competitor.name] = starting_points.find(
                self.base,
                competitor,
                points.get(competitor.name, ()),
                lengths,
                launcher,
                self._slot,
            )

    def plan(self, requests: Sequence[Request]) -> SweepPlan:
        """Returns the plan. A point that the folder already has keeps its trials."""
        base = self.base
        earlier, record = sweep_record.read(base.folder), sweep_record.read(base.folder)
        numbers_by_key: dict[tuple[str, str], dict[str, int]] = {}
        kept, numbers = [], []
        for request in requests:
            pair = request.submission, base.workloads[request.workload].spec.name
            known = record.points.setdefault(pair[0], {}).setdefault(pair[1], [])
            if pair not in numbers_by_key:
                numbers_by_key[pair] = {point.key: k for k, point in enumerate(known, 1)}
            point = self._without_defaults(request)
            number = numbers_by_key[pair].setdefault(point.key, len(known) + 1)
            if number > len(known):
                known.append(point)
            known[number - 1].columns.update(point.columns)
            kept.append(request._replace(point=known[number - 1]))
            numbers.append(number)
        used = {request.submission for request in requests}
        return SweepPlan(
            command=self._options.command,
            shared=base.shared,
            competitors=[self._at_its_start(c) for c in base.competitors if c.name in used],
            workloads=base.workloads,
            num_studies=1 + max(seed for request in requests for seed in request.seeds),
            requests=kept,
            numbers=numbers,
            earlier=earlier,
            record=record,
            starts=self.starts,
        )

    def _at_its_start(self, competitor: Competitor) -> Competitor:
        start = self.starts[competitor.name]
        return dataclasses.replace(
            competitor,
            points_by_study=[[start.point]],
            search_space_hash=f"{zlib.crc32(repr(start.point).encode()):08x}",
            search_space_origin=start.origin,
        )

    def _without_defaults(self, request: Request) -> SweepPoint:
        """Returns the point in the one form that does not depend on which axes the grid has."""
        point, spec = request.point, self.base.workloads[request.workload].spec
        ranks, start = self._options.ranks, self.starts[request.submission]
        if point.batch_size and point.batch_size % ranks:
            raise InputError(
                f"The batch size {point.batch_size} is not divisible by --ranks={ranks}. Use a "
                f"multiple, such as {math.ceil(point.batch_size / ranks) * ranks}."
            )
        model = resolved_rules.resolve(
            config_at(self.base.shared, request.workload, point)
        ).spec.model
        return dataclasses.replace(
            point,
            batch_size=None if point.batch_size == spec.batch_size else point.batch_size,
            model=_changed({name: getattr(model, name) for name in point.model}, vars(spec.model)),
            hparams=_changed(point.hparams, start.defaults or start.point),
            columns=dict(point.columns),
        )


def config_at(shared: RunConfig, workload: str, point: SweepPoint) -> RunConfig:
    """Returns the options of a run at the point."""
    return dataclasses.replace(
        shared,
        workload=workload,
        steps=point.steps,
        batch_size=point.batch_size,
        eval_period_steps=point.eval_period_steps,
        workload_options=tuple(f"{name}={value}" for name, value in point.model.items()),
        hparams=values.as_assignments(point.hparams, "--hparams"),
    )


def _changed(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in given.items()
        if name not in defaults or not values.same(value, defaults[name])
    }
