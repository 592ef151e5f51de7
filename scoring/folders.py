"""Finds and reads the trials in <pool>/<submission>/study_<i>/<workload>_<framework>/trial_<j>."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from algorithmic_efficiency import rules
from algorithmic_efficiency.config.score import ScoreConfig
from algorithmic_efficiency.errors import InputError, unknown_name
from algorithmic_efficiency.results import (
    agreement,
    eval_log,
    side_files,
    study_notes,
    trial_folders,
)
from algorithmic_efficiency.results.eval_log import EvalLog
from algorithmic_efficiency.results.layout import (
    EVALUATION_LOG,
    STUDY_FOLDER,
    TRIAL_FOLDER,
    WORKLOAD_FOLDER,
)
from algorithmic_efficiency.results.summary import COSTS
from algorithmic_efficiency.results.trial_folders import (
    ONLY_STUDY,
    listing,
    submission_and_study,
    submission_name,
)

from .findings import Findings, Kind
from .trials import Pool, Trial

_LAYOUT = f"<submission>/study_<i>/<workload>_<framework>/trial_<j>/{EVALUATION_LOG}"


class _TrialFolder(NamedTuple):
    submission: str
    study: str
    folder: Path


def read_pool(config: ScoreConfig, metrics: Mapping[str, str], findings: Findings) -> Pool:
    """Reads the trials to score. `metrics` has the metric of each workload in a targets file."""
    assert config.logs_path is not None
    root = trial_folders.as_named(config.logs_path)
    if not os.path.isdir(root):  # noqa: PTH112  Path.is_dir raises for a name that is too long.
        raise InputError(
            f"--submission_directory={config.submission_directory} is not a folder. "
            "Name a folder of logs; an archive has to be unpacked first."
        )
    scope = _scope(root)
    walk = _Walk(root, config, findings)
    found = list(walk.trials(scope))
    found += walk.crashed_without_folder()
    names = _filter(sorted({trial.submission for trial in found} | walk.left_out), config)
    found = [trial for trial in found if trial.submission in names]
    trials = _read_trials(found, metrics, findings)
    if not trials:
        causes = "".join(f"\n  {item}" for _, items in findings for item in items[:5])
        raise InputError(f"No trial to score in {root}. Expected {_LAYOUT}.{causes}")
    _require_one_framework(trials)
    return Pool(submissions=names, trials=tuple(trials), scope=scope)


def _has_trials(folder: Path) -> bool:
    return any(TRIAL_FOLDER.fullmatch(child.name) for child in listing(folder)[0])


def _is_workload(folder: Path) -> bool:
    return bool(WORKLOAD_FOLDER.fullmatch(folder.name)) and _has_trials(folder)


def _is_submission(folder: Path) -> bool:
    return any(STUDY_FOLDER.fullmatch(c.name) or _is_workload(c) for c in listing(folder)[0])


def _scope(root: Path) -> str:
    children, names = listing(root)
    if any(STUDY_FOLDER.fullmatch(child.name) for child in children):
        return "submission"
    if STUDY_FOLDER.fullmatch(root.name):
        return "study"
    if any(map(_is_submission, children)):
        return "pool"
    if any(map(_is_workload, children)):
        return "submission"
    if _has_trials(root):
        return "workload"
    return "trial" if EVALUATION_LOG in names or TRIAL_FOLDER.fullmatch(root.name) else "pool"


def _filter(names: list[str], config: ScoreConfig) -> tuple[str, ...]:
    # A misspelt exclusion would leave a competitor in the pool and change every score.
    for name in (*config.include_submissions, *config.exclude_submissions):
        if names and name not in names:
            raise unknown_name("submission", name, names)
    kept = tuple(name for name in names if _is_wanted(name, config))
    if names and not kept:
        raise InputError("--exclude_submissions leaves no submission to score.")
    return kept


def _is_wanted(name: str, config: ScoreConfig) -> bool:
    included = not config.include_submissions or name in config.include_submissions
    return included and name not in config.exclude_submissions


class _Walk:
    def __init__(self, root: Path, config: ScoreConfig, findings: Findings) -> None:
        self._root = root
        self._config = config
        self._findings = findings
        self.left_out: set[str] = set()

    def trials(self, scope: str) -> Iterator[_TrialFolder]:
        root = self._root
        if scope == "pool":
            yield from self._pool()
        elif scope == "submission":
            yield from self._submission(root)
        elif scope == "study":
            yield from self._study(root, *submission_and_study(root))
        elif scope == "workload":
            yield from self._workload(root, *submission_and_study(root.parent))
        elif WORKLOAD_FOLDER.fullmatch(root.parent.name):
            yield _TrialFolder(*submission_and_study(root.parent.parent), root)
        else:
            yield _TrialFolder(root.name, ONLY_STUDY, root)

    def crashed_without_folder(self) -> list[_TrialFolder]:
        """Returns the trials that only a study's records know of."""
        # A link may lead into another study's folder.
        starts = [self._root, *(child for child in listing(self._root)[0] if child.is_symlink())]
        folders = [
            folder for start in starts for folder in study_notes.failed_without_folder(start)
        ]
        return [
            _TrialFolder(*submission_and_study(folder.parent.parent), folder)
            for folder in dict.fromkeys(folders)
        ]

    def _note(self, kind: Kind, path: Path, reason: str = "") -> None:
        name = path.relative_to(self._root) if path != self._root else path.name
        self._findings.add(kind, f"{name} ({reason})" if reason else str(name))

    def _subfolders(self, folder: Path) -> list[Path]:
        """Returns the subfolders but for the output of scoring, which may lie beside the logs."""
        children, names = listing(folder)
        output = self._config.output_path.resolve()
        if folder.resolve() != output:
            for name in names:
                self._note(Kind.IGNORED, folder / name, "a file where folders are expected")
        return [
            child
            for child in children
            if _is_submission(child)
            or not (output.is_relative_to(child.resolve()) or any(child.glob("*_summary.csv")))
        ]

    def _pool(self) -> Iterator[_TrialFolder]:
        for folder in self._subfolders(self._root):
            name = submission_name(folder)
            if not _is_wanted(name, self._config):
                self.left_out.add(name)
            elif folder.name in self._config.exclude_submissions:
                self.left_out.add(folder.name)
            elif found := list(self._submission(folder) if _is_submission(folder) else ()):
                yield from found
            else:
                self._note(Kind.IGNORED, folder, "no trials where a submission has them")

    def _submission(self, folder: Path) -> Iterator[_TrialFolder]:
        name = submission_name(folder)
        if name != folder.name:
            self._note(Kind.TIMESTAMPED, folder)
        children = self._subfolders(folder)
        has_studies = any(STUDY_FOLDER.fullmatch(child.name) for child in children)
        for child in children:
            if study := STUDY_FOLDER.fullmatch(child.name):
                if study[2]:
                    self._note(Kind.TIMESTAMPED, child)
                yield from self._study(child, name, study[1])
            elif has_studies:
                self._note(Kind.IGNORED, child, "not named study_<i>")
            else:
                yield from self._in_study(child, name, ONLY_STUDY)

    def _study(self, folder: Path, submission: str, study: str) -> Iterator[_TrialFolder]:
        for child in listing(folder)[0]:
            yield from self._in_study(child, submission, study)

    def _in_study(self, folder: Path, submission: str, study: str) -> Iterator[_TrialFolder]:
        if WORKLOAD_FOLDER.fullmatch(folder.name):
            yield from self._workload(folder, submission, study)
        elif TRIAL_FOLDER.fullmatch(folder.name):
            self._note(Kind.STRAY_TRIALS, folder)
        else:
            self._note(Kind.IGNORED, folder, "not named <workload>_<framework>")

    def _workload(self, folder: Path, submission: str, study: str) -> Iterator[_TrialFolder]:
        for child in listing(folder)[0]:
            if TRIAL_FOLDER.fullmatch(child.name):
                yield _TrialFolder(submission, study, child)
            else:
                self._note(Kind.IGNORED, child, "not named trial_<j>")


def _read_trials(
    found: list[_TrialFolder], metrics: Mapping[str, str], findings: Findings
) -> list[Trial]:
    trials = []
    skipped: dict[tuple[str, str], list[str]] = defaultdict(list)
    unknown: dict[str, set[str]] = defaultdict(set)
    for submission, study, folder in found:
        names = listing(folder)[1]
        beside = side_files.read(folder, names)
        record = beside.record
        if named := WORKLOAD_FOLDER.fullmatch(folder.parent.name):
            workload, framework = named.groups()
        elif record.workload:
            workload, framework = record.workload, record.framework or "unknown"
        else:
            raise InputError(
                f"Nothing in {folder} says which workload it is. "
                "Put it in a folder named <workload>_<framework>, such as ogbg_pytorch."
            )
        goal = rules.default_goal(workload)
        metric = metrics.get(workload) or (
            goal.metric if goal else record.harness and record.metric
        )
        if not metric:
            unknown[workload].add(submission)
            continue
        where = f"{submission}/{study}/{workload}"
        log, log_remarks, unusable = EvalLog.of_rows([], metric), list[str](), None
        try:
            if EVALUATION_LOG not in names:
                raise eval_log.UnusableLogError(f"no {EVALUATION_LOG}")
            log, log_remarks = eval_log.read(folder / EVALUATION_LOG, metric)
        except eval_log.UnusableLogError as error:
            unusable = str(error)
        # A targets file may name another metric than the one that the summary is about.
        summary = beside.summary if record.metric in (None, metric) else {}
        if problem := agreement.disagreement(folder, log, summary):
            findings.add(Kind.CHANGED_LOG, f"{where}/{folder.name}: {problem}")
        if unusable and not _ended_before_evaluating(record, metric):
            skipped[where, unusable].append(folder.name)
            continue
        for remark in beside.remarks + log_remarks:
            findings.add(Kind.DAMAGED, f"{where}/{folder.name}: {remark}")
        trials.append(
            Trial(
                submission=submission,
                study=study,
                workload=workload,
                framework=framework,
                name=folder.name,
                log=log,
                record=record,
                hyperparameters=beside.hyperparameters,
                folder=folder,
                costs=_costs(beside.summary),
            )
        )
    for (where, cause), names in skipped.items():
        findings.add(Kind.UNREADABLE, f"{where}: {', '.join(names)} ({cause})")
    for workload, owners in unknown.items():
        findings.add(
            Kind.IGNORED,
            f"{workload} of {', '.join(sorted(owners))} "
            "(an unknown workload; --workload_targets can give it a target)",
        )
    return trials


def _costs(summary: Mapping[str, Any]) -> dict[str, float]:
    numbers = {name: summary[name] for name in COSTS if type(summary.get(name)) in (int, float)}
    return {name: value for name, value in numbers.items() if 0 <= value < 2**63}


def _ended_before_evaluating(record: side_files.Record, metric: str) -> bool:
    """Returns whether a trial without a usable log counts as a miss, instead of being skipped.

    The published scores skip official trials without a log, which record no status.
    """
    return record.status not in (None, "reached", "finished") and record.metric in (None, metric)


def _require_one_framework(trials: list[Trial]) -> None:
    first: dict[tuple[str, str], Trial] = {}
    for trial in trials:
        other = first.setdefault((trial.submission, trial.workload), trial)
        if other.framework != trial.framework:
            raise InputError(
                f"{trial.submission!r} has logs of {trial.workload!r} under both frameworks: "
                f"{other.framework} in {other.study} and {trial.framework} in {trial.study}. "
                "Give each framework a submission folder of its own."
            )
