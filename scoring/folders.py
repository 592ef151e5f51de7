"""Finds and reads the trials in <pool>/<submission>/study_<i>/<workload>_<framework>/trial_<j>."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import FRAMEWORKS
from algorithmic_efficiency.errors import InputError, unknown_name

from . import eval_log
from .findings import Findings, Kind
from .options import Options
from .trials import Pool, Trial, natural_order, read_side_files

_TIMESTAMP = r"-\d{4}(?:-\d\d){5}"
_STUDY = re.compile(rf"(study_[0-9]+)({_TIMESTAMP})?")
_WORKLOAD = re.compile(rf"(.+)_({'|'.join(FRAMEWORKS)})", re.DOTALL)
_TRIAL = re.compile(r"trial_[0-9]+")
_CLUTTER = re.compile(r"\..*|.*\.(log|lock)|checkpoint_.*|__MACOSX|Thumbs\.db", re.DOTALL)
_ONLY_STUDY = "study_0"
_LAYOUT = f"<submission>/study_<i>/<workload>_<framework>/trial_<j>/{eval_log.FILE_NAME}"


class _Place(NamedTuple):
    submission: str
    study: str
    folder: Path


def read_pool(options: Options, metrics: Mapping[str, str], findings: Findings) -> Pool:
    """`metrics` names the scored metric of workloads where it is not the benchmark's."""
    assert options.submission_directory is not None
    # Not resolved: where the folder is a link, the link's name is the one that the user chose.
    root = Path(os.path.abspath(options.submission_directory))  # noqa: PTH100
    if root.name == eval_log.FILE_NAME:
        root = root.parent
    if not os.path.isdir(root):  # noqa: PTH112  Path.is_dir raises for a name that is too long.
        raise InputError(
            f"--submission_directory={options.submission_directory} is not a folder. "
            "Name a folder of logs; an archive has to be unpacked first."
        )
    scope = _scope(root)
    walk = _Walk(root, options, findings)
    places = list(walk.trials(scope))
    names = _filter(sorted({place.submission for place in places} | walk.left_out), options)
    places = [place for place in places if place.submission in names]
    trials = _read_trials(places, metrics, findings)
    if not trials:
        causes = "".join(f"\n  {item}" for _, items in findings for item in items[:5])
        raise InputError(f"No trial to score in {root}. Expected {_LAYOUT}.{causes}")
    _require_one_framework(trials)
    return Pool(submissions=names, trials=tuple(trials), scope=scope)


def _listing(folder: Path) -> tuple[list[Path], list[str]]:
    """The subfolders and the names of the files, without what runs and desktops leave around."""
    try:
        with os.scandir(folder) as scan:
            entries = {e.name: e.is_dir() for e in scan if not _CLUTTER.fullmatch(e.name)}
    except FileNotFoundError:
        # A run in progress may have removed it.
        return [], []
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    names = sorted(entries, key=natural_order)
    return [folder / n for n in names if entries[n]], [n for n in names if not entries[n]]


def _has_trials(folder: Path) -> bool:
    return any(_TRIAL.fullmatch(child.name) for child in _listing(folder)[0])


def _is_workload(folder: Path) -> bool:
    return bool(_WORKLOAD.fullmatch(folder.name)) and _has_trials(folder)


def _is_submission(folder: Path) -> bool:
    return any(_STUDY.fullmatch(c.name) or _is_workload(c) for c in _listing(folder)[0])


def _scope(root: Path) -> str:
    children, names = _listing(root)
    if any(_STUDY.fullmatch(child.name) for child in children):
        return "submission"
    if _STUDY.fullmatch(root.name):
        return "study"
    if any(map(_is_submission, children)):
        return "pool"
    if any(map(_is_workload, children)):
        return "submission"
    if _has_trials(root):
        return "workload"
    return "trial" if eval_log.FILE_NAME in names or _TRIAL.fullmatch(root.name) else "pool"


def _submission_name(folder: Path) -> str:
    return re.sub(rf"(?s)(?<=.){_TIMESTAMP}$", "", folder.name)


def _filter(names: list[str], options: Options) -> tuple[str, ...]:
    # A misspelt exclusion would leave a rival in the pool and change every score.
    for name in (*options.include_submissions, *options.exclude_submissions):
        if names and name not in names:
            raise unknown_name("submission", name, names)
    kept = tuple(name for name in names if _is_wanted(name, options))
    if names and not kept:
        raise InputError("--exclude_submissions leaves no submission to score.")
    return kept


def _is_wanted(name: str, options: Options) -> bool:
    included = not options.include_submissions or name in options.include_submissions
    return included and name not in options.exclude_submissions


class _Walk:
    def __init__(self, root: Path, options: Options, findings: Findings) -> None:
        self._root = root
        self._options = options
        self._findings = findings
        self.left_out: set[str] = set()

    def trials(self, scope: str) -> Iterator[_Place]:
        root = self._root
        if scope == "pool":
            yield from self._pool()
        elif scope == "submission":
            yield from self._submission(root)
        elif scope == "study":
            yield from self._study(root, *_owner(root))
        elif scope == "workload":
            yield from self._workload(root, *_owner(root.parent))
        elif _WORKLOAD.fullmatch(root.parent.name):
            yield _Place(*_owner(root.parent.parent), root)
        else:
            yield _Place(root.name, _ONLY_STUDY, root)

    def _note(self, kind: Kind, path: Path, reason: str = "") -> None:
        name = path.relative_to(self._root) if path != self._root else path.name
        self._findings.add(kind, f"{name} ({reason})" if reason else str(name))

    def _subfolders(self, folder: Path) -> list[Path]:
        """Without the output of scoring, which may well be kept beside the logs."""
        children, names = _listing(folder)
        output = self._options.output_dir.resolve()
        if folder.resolve() != output:
            for name in names:
                self._note(Kind.IGNORED, folder / name, "a file where folders are expected")
        return [
            child
            for child in children
            if _is_submission(child)
            or not (output.is_relative_to(child.resolve()) or any(child.glob("*_summary.csv")))
        ]

    def _pool(self) -> Iterator[_Place]:
        for folder in self._subfolders(self._root):
            name = _submission_name(folder)
            if not _is_wanted(name, self._options):
                self.left_out.add(name)
            elif folder.name in self._options.exclude_submissions:
                self.left_out.add(folder.name)
            elif places := list(self._submission(folder) if _is_submission(folder) else ()):
                yield from places
            else:
                self._note(Kind.IGNORED, folder, "no trials where a submission has them")

    def _submission(self, folder: Path) -> Iterator[_Place]:
        name = _submission_name(folder)
        if name != folder.name:
            self._note(Kind.TIMESTAMPED, folder)
        children = self._subfolders(folder)
        has_studies = any(_STUDY.fullmatch(child.name) for child in children)
        for child in children:
            if study := _STUDY.fullmatch(child.name):
                if study[2]:
                    self._note(Kind.TIMESTAMPED, child)
                yield from self._study(child, name, study[1])
            elif has_studies:
                self._note(Kind.IGNORED, child, "not named study_<i>")
            else:
                yield from self._in_study(child, name, _ONLY_STUDY)

    def _study(self, folder: Path, submission: str, study: str) -> Iterator[_Place]:
        for child in _listing(folder)[0]:
            yield from self._in_study(child, submission, study)

    def _in_study(self, folder: Path, submission: str, study: str) -> Iterator[_Place]:
        if _WORKLOAD.fullmatch(folder.name):
            yield from self._workload(folder, submission, study)
        elif _TRIAL.fullmatch(folder.name):
            self._note(Kind.STRAY_TRIALS, folder)
        else:
            self._note(Kind.IGNORED, folder, "not named <workload>_<framework>")

    def _workload(self, folder: Path, submission: str, study: str) -> Iterator[_Place]:
        for child in _listing(folder)[0]:
            if _TRIAL.fullmatch(child.name):
                yield _Place(submission, study, child)
            else:
                self._note(Kind.IGNORED, child, "not named trial_<j>")


def _owner(folder: Path) -> tuple[str, str]:
    """The submission and the study that the workload folders in `folder` belong to."""
    if study := _STUDY.fullmatch(folder.name):
        return _submission_name(folder.parent), study[1]
    return _submission_name(folder), _ONLY_STUDY


def _read_trials(
    places: list[_Place], metrics: Mapping[str, str], findings: Findings
) -> list[Trial]:
    trials = []
    skipped: dict[tuple[str, str], list[str]] = defaultdict(list)
    unknown: dict[str, set[str]] = defaultdict(set)
    for submission, study, folder in places:
        names = _listing(folder)[1]
        record, hyperparameters, remarks = read_side_files(folder, names)
        if named := _WORKLOAD.fullmatch(folder.parent.name):
            workload, framework = named.groups()
        elif record.workload:
            workload, framework = record.workload, record.framework or "unknown"
        else:
            raise InputError(
                f"Nothing in {folder} says which workload it is. "
                "Put it in a folder named <workload>_<framework>, such as ogbg_pytorch."
            )
        goal = rules.default_version(workload).goals.get(workload)
        metric = metrics.get(workload) or (
            goal.metric if goal else record.harness and record.metric
        )
        if not metric:
            unknown[workload].add(submission)
            continue
        where = f"{submission}/{study}/{workload}"
        try:
            if eval_log.FILE_NAME not in names:
                raise eval_log.UnusableLogError(f"no {eval_log.FILE_NAME}")
            log, log_remarks = eval_log.read(folder / eval_log.FILE_NAME, metric)
        except eval_log.UnusableLogError as error:
            skipped[where, str(error)].append(folder.name)
            continue
        for remark in remarks + log_remarks:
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
                hyperparameters=hyperparameters,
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
