"""What a study consists of: its competitors, its workloads, and each trial's point and seed."""

import dataclasses
import functools
import logging
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.config.study import ManyTrialsOptions
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import json_files
from algorithmic_efficiency.launch.tasks import RunTask
from algorithmic_efficiency.loading import finding, frameworks, registry
from algorithmic_efficiency.loading.inline import InlineSubmission
from algorithmic_efficiency.results import layout
from algorithmic_efficiency.results.layout import TrialPath
from algorithmic_efficiency.rules import seeds
from algorithmic_efficiency.rules.search_space import Point
from algorithmic_efficiency.training import resolved_rules
from algorithmic_efficiency.training.resolved_rules import ResolvedRules

MAX_TRIALS = 100_000
_PATH_OPTIONS = (
    *("experiment_dir", "data_dir", "imagenet_v2_data_dir"),
    *("workload_targets", "librispeech_tokenizer_vocab_path"),
)

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Competitor:
    """A submission in a study."""

    # Its folder, and its name on the leaderboard.
    name: str
    source: finding.Source
    # Empty under self-tuning.
    points_by_study: Sequence[Sequence[Point]] = ()
    # Tells one search space from another, whatever the number of studies.
    search_space_hash: str | None = None
    # Where the points are from, for the plan.
    search_space_origin: str | None = None

    @property
    def trials_per_study(self) -> int:
        return len(self.points_by_study[0]) if self.points_by_study else 1

    def task(self, config: RunConfig) -> RunTask:
        """Returns the task that runs this submission with the other options of `config`."""
        inline = self.source if isinstance(self.source, InlineSubmission) else None
        return RunTask(dataclasses.replace(config, submission_path=str(self.source)), inline)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyPlan:
    command: str = "study"
    # The options that all trials share. The submission, workload and name in it are placeholders.
    shared: RunConfig
    competitors: Sequence[Competitor]
    # By the value that --workload gets.
    workloads: Mapping[str, ResolvedRules]
    num_studies: int

    @property
    def folder(self) -> Path:
        return Path(self.shared.experiment_dir)

    def points_file(self, competitor: Competitor, study: int) -> Path:
        """Returns the search space that the competitor's trials in one study read."""
        folder = self.folder / layout.STUDY_RECORDS / "points" / competitor.name
        return folder / f"{layout.study_name(study)}.json"

    def write_points(self) -> None:
        """Writes the files from which trials get their points. Needs the study's lock."""
        for competitor in self.competitors:
            for study, points in enumerate(competitor.points_by_study):
                file = self.points_file(competitor, study)
                file.parent.mkdir(parents=True, exist_ok=True)
                json_files.write(file, points)

    def sample_config(self, competitor: Competitor) -> RunConfig:
        """Returns the options of one of the competitor's trials, to try it before any has run."""
        points = competitor.points_by_study
        return dataclasses.replace(
            self.shared,
            workload=next(iter(self.workloads)),
            tuning_search_space=[points[0][0]] if points else None,
            num_tuning_trials=1,
        )

    def has_untried_settings(self, competitor: Competitor) -> bool:
        """Returns whether a submission that the folder already knows should be tried again."""
        return False

    @functools.cached_property
    def trials(self) -> dict[TrialPath, RunTask]:
        """Every trial in the order of running.

        Competitors take turns, so that a change in the machine's speed affects them all alike.
        """
        most = max(competitor.trials_per_study for competitor in self.competitors)
        return dict(
            self._trial(competitor, study, workload, key)
            for study in range(self.num_studies)
            for key in range(1, most + 1)
            for workload in self.workloads
            for competitor in self.competitors
            if key <= competitor.trials_per_study
        )

    def _trial(
        self, competitor: Competitor, study: int, workload: str, key: int
    ) -> tuple[TrialPath, RunTask]:
        name = self.workloads[workload].spec.name
        path = TrialPath(competitor.name, study, name, self.shared.framework, key)
        is_tuned = bool(competitor.points_by_study)
        config = dataclasses.replace(
            self.shared,
            workload=workload,
            experiment_name=path.experiment_name,
            tuning_search_space=str(self.points_file(competitor, study)) if is_tuned else None,
            num_tuning_trials=competitor.trials_per_study,
            hparam_start_index=key - 1,
            hparam_end_index=key,
            rng_seed=seeds.of_study(self.shared.rng_seed or 0, study, name),
            resume_last_run=True,
        )
        return path, competitor.task(config)


def shared_options(options: ManyTrialsOptions, **changes: Any) -> RunConfig:
    """Returns the options that a command gives to all its trials, with `changes`."""
    placeholders = dict.fromkeys(("submission_path", "workload", "experiment_name"), "-")
    return options.run_config(**placeholders | changes)


def make_plan(
    shared: RunConfig,
    submissions: Sequence[str | InlineSubmission],
    workloads: Sequence[str],
    num_studies: int | None,
) -> StudyPlan:
    """Finds the submissions and workloads, and gives each study its points. Imports no framework.

    Args:
        shared: The result of `shared_options`.
        submissions: Each is what --submission_path takes, with or without NAME= before it, or a
            submission without a file. They may settle the framework: see the plan's `shared`.
        workloads: Names, folders and suites.
        num_studies: By default, the number that the rules ask for.
    """
    registry.forget_own_workloads()
    texts = _expand_suites(workloads, shared.benchmark_version)
    version = rules.version(shared.benchmark_version or _common_version(texts))
    paths: dict[str, Any] = {
        name: str(Path(path).expanduser().resolve())
        for name in _PATH_OPTIONS
        if (path := getattr(shared, name))
    }
    unnamed = [finding.split_name(one)[1] for one in submissions]
    shared = dataclasses.replace(
        shared,
        framework=frameworks.choose(shared.framework, unnamed, texts),
        benchmark_version=version.name,
        **paths,
    )
    studies = num_studies or _default_num_studies(workloads, version, shared.tuning_ruleset)
    if (count := studies * shared.num_tuning_trials * len(texts) * len(submissions)) > MAX_TRIALS:
        raise InputError(
            f"That is {count:,} trials, over the limit of {MAX_TRIALS:,}. Ask for fewer."
        )
    resolved = {
        text: resolved_rules.resolve(dataclasses.replace(shared, workload=text)) for text in texts
    }
    competitors = [_competitor(one, shared, studies, version) for one in dict.fromkeys(submissions)]
    _require_distinct("submissions", [c.name for c in competitors], "Write one as NAME=PATH")
    _require_distinct("workloads", [r.spec.name for r in resolved.values()], "Rename one")
    return StudyPlan(
        shared=dataclasses.replace(shared, tuning_search_space=None),
        competitors=competitors,
        workloads=resolved,
        num_studies=studies,
    )


def _expand_suites(texts: Sequence[str], version_name: str | None) -> list[str]:
    expanded: list[str] = []
    for text in texts:
        if suite := rules.SUITES.get(text):
            version = rules.version(version_name or rules.DEFAULT_VERSION)
            expanded += suite.workloads or (*version.scored, *version.held_out)
        elif workload := registry.absolute_workload(text):
            expanded.append(workload)
        else:
            choices = [*rules.SUITES, *registry.workloads()]
            raise registry.unknown_workload("workload or suite", text, choices)
    return list(dict.fromkeys(expanded))


def _common_version(workloads: Sequence[str]) -> str:
    with_goals = [name for name in workloads if rules.default_goal(name)]
    if not with_goals:
        return rules.default_version(workloads[0]).name
    if fitting := rules.versions_with(with_goals):
        return fitting[0].name
    raise InputError(
        "--workloads mixes minis and full-size workloads, which no benchmark version scores "
        "together. Give each kind an --experiment_dir of its own."
    )


def _default_num_studies(workloads: Sequence[str], version: rules.Version, ruleset: str) -> int:
    suite = rules.SUITES.get(workloads[0]) if len(set(workloads)) == 1 else None
    return (suite and ruleset == "external" and suite.external_studies) or version.studies


def _competitor(
    given: str | InlineSubmission, shared: RunConfig, studies: int, version: rules.Version
) -> Competitor:
    name, given = finding.split_name(given)
    source = finding.for_other_processes(finding.find_source(given, shared.framework))
    name = name or finding.name_of(source)
    if not layout.can_name_submission(name):
        raise InputError(
            f"{name!r} cannot name a submission's folder. Write NAME=PATH, with a name of letters, "
            "digits, _ and - that is not 'scores' and does not start with 'study_' or 'trial_'."
        )
    space = finding.find_search_space(
        source,
        shared.tuning_ruleset,
        shared.tuning_search_space,
        given_is_default=True,
        has_overrides=bool(shared.hparams),
    )
    if space is None:
        return Competitor(name=name, source=source)
    points = space.points_by_study(
        shared.num_tuning_trials, studies, version.studies, shared.rng_seed or 0
    )
    space.warn_about_unused_or_repeated([p for own in points for p in own], len(points[0]))
    if shared.tuning_search_space and not space.is_from(shared.tuning_search_space):
        _log.warning(
            "--tuning_search_space does not apply to %s, which searches its own %s. "
            "To change that, edit a copy of its folder.",
            name,
            space.origin,
        )
    space_hash = f"{zlib.crc32(repr(points[0]).encode()):08x}"
    return Competitor(
        name=name,
        source=source,
        points_by_study=points,
        search_space_hash=space_hash,
        search_space_origin=str(space.origin),
    )


def _require_distinct(kind: str, names: Sequence[str], remedy: str) -> None:
    # Some file systems ignore case.
    folded = [name.casefold() for name in names]
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise InputError(f"Two {kind} are called {name!r}. {remedy}.")
